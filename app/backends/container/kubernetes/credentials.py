"""Where a cluster is, and what a request to it must carry."""

import asyncio
import contextlib
import json
import ssl
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from yarl import URL

from app.network import Network, proxy_for
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

if find_spec("kubernetes_asyncio") is None:
    raise ModuleNotFoundError(name="kubernetes_asyncio")

_PROGRAM = Path(__file__).with_name("kubeconfig.py").read_text("utf-8")


@dataclass(frozen=True, repr=False)
class ClusterCredentials:
    server: str
    server_name: str | None
    proxy: str | None
    verify: bool
    ca: str | None  # PEM
    identity: str  # a client certificate and its key, in PEM
    authorization: str | None

    @cached_property
    def request_options(self) -> dict[str, Any]:
        """For aiohttp. Without a `proxy-url` in the kubeconfig, the environment's proxy applies."""
        network = Network(self.proxy, no_proxy=()) if self.proxy else Network()
        proxy, login = proxy_for(network, URL(self.server))
        return {
            "headers": {"Authorization": self.authorization} if self.authorization else {},
            "ssl": self._tls(),
            "server_hostname": self.server_name,
            "proxy": proxy,
            "proxy_headers": login,
        }

    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.ca)
        # Python 3.13 alone demands extensions that many clusters' certificates lack.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.identity:
            with tempfile.NamedTemporaryFile("w") as file:  # `ssl` takes a key from a file alone
                print(self.identity, file=file, flush=True)
                context.load_cert_chain(file.name, password="")
        return context


async def sign_in(host: KubernetesHost) -> ClusterCredentials:
    if host.kubeconfig and not host.kubeconfig.is_file():
        raise BackendError(f"the kubeconfig {host.kubeconfig} does not exist")
    found = await read_kubeconfig(str(host.kubeconfig or ""), host.context or "")
    if "error" in found:
        raise BackendError(found["error"])
    return ClusterCredentials(**found)


async def read_kubeconfig(file: str, context: str) -> dict[str, Any]:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", _PROGRAM, file, context),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        printed, _ = await child.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        raise BackendError(f"cannot load the cluster's credentials: status {child.returncode}")
    found: dict[str, Any] = json.loads(printed)
    return found
