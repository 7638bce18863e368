"""Finds a cluster's address and credentials, as kubectl would."""

import os

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from yarl import URL

from app.network import Network, proxy_for
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost


async def sign_in(host: KubernetesHost) -> Configuration:
    configuration = await _load(host)
    # Python 3.13 would otherwise demand extensions that many clusters' certificates lack.
    configuration.disable_strict_ssl_verification = True
    # The library's own reading of the environment also reads ~/.netrc, and its errors would quote
    # the proxy's password.
    configuration.trust_env = False
    network = Network(configuration.proxy, no_proxy=()) if configuration.proxy else Network()
    proxy, login = proxy_for(network, URL(configuration.host or ""))
    configuration.proxy, configuration.proxy_headers = (proxy and str(proxy)) or None, login
    return configuration


async def _load(host: KubernetesHost) -> Configuration:
    file, configuration = host.kubeconfig, Configuration()
    if file and not file.is_file():
        raise BackendError(f"the kubeconfig {file} does not exist")
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (file or host.context):
            config.load_incluster_config(configuration)
        else:
            path = str(file) if file else None
            await config.load_kube_config(path, host.context or None, configuration)
    except config.ConfigException as error:
        raise BackendError(f"cannot load the cluster's credentials: {error}") from None
    except Exception as error:  # The text of a parser's error may quote a token from the file.
        reason = error if isinstance(error, OSError) else type(error).__name__
        raise BackendError(f"cannot use {file or 'the kubeconfig'}: {reason}") from None
    return configuration
