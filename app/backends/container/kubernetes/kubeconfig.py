"""A program that signs in as kubectl would, and prints the credentials as JSON.

The client library takes 35 MB to import, and only this needs it. So it runs in a process of its
own, with the kubeconfig's path and the context as arguments. Either may be empty.
"""

import asyncio
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from kubernetes_asyncio import client, config


async def read(file: str, context: str) -> dict[str, Any]:
    """The fields of `ClusterCredentials`, or else `error`."""
    loaded = client.Configuration()
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (file or context):
            config.load_incluster_config(loaded)
        else:
            await config.load_kube_config(file or None, context or None, loaded)
        bearer = (await loaded.auth_settings()).get("BearerToken")
        identity = (Path(each).read_text() for each in (loaded.cert_file, loaded.key_file) if each)
        return {
            "server": loaded.host,
            "server_name": loaded.tls_server_name,
            "proxy": loaded.proxy,
            "verify": loaded.verify_ssl,
            "ca": loaded.ssl_ca_cert and Path(loaded.ssl_ca_cert).read_text(),
            "identity": "\n".join(identity),
            "authorization": bearer and bearer["value"],
        }
    except config.ConfigException as error:
        return {"error": f"cannot load the cluster's credentials: {error}"}
    except Exception as error:  # of any type, and its text may quote a token from the file
        reason = error if isinstance(error, OSError) else type(error).__name__
        return {"error": f"cannot use {file or 'the kubeconfig'}: {reason}"}


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")  # it only logs why a credential plug-in failed
    print(json.dumps(asyncio.run(read(*sys.argv[1:]))))
