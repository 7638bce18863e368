"""Opens a host's backend, importing an engine's client library only when a host needs it."""

import pkgutil
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from app import version
from app.backends.base import BackendContext
from app.scaler.hosts.backend import Backend, BackendError, HostConfig
from app.tasks import background

BACKENDS = {
    "process": "app.backends.process:ProcessBackend",
    "docker": "app.backends.container.docker:DockerBackend",
    "kubernetes": "app.backends.container.kubernetes:KubernetesBackend",
    "vm": "app.backends.vm:VmBackend",
    "ssh": "app.backends.ssh.backend:SshBackend",  # This runs one of the others on another machine.
}
# A backend that is not listed here gets the general checks of `app.backends.checks.HostChecks`.
CHECKS = {
    "process": "app.backends.process:ProcessChecks",
    "vm": "app.backends.vm.checks:VmChecks",
}


@asynccontextmanager
async def open_backend(config: HostConfig) -> AsyncIterator[Backend]:
    kind = "ssh" if config.host.ssh else config.host.backend
    if BACKENDS[kind].partition(":")[0] not in sys.modules and version.was_replaced():
        raise BackendError(f"Restart the daemon. It cannot load another version's {kind} backend.")
    try:
        backend_class = pkgutil.resolve_name(BACKENDS[kind])
    except ModuleNotFoundError as error:
        raise BackendError(
            f"hosts.{config.name}: the {kind} backend needs {error.name}; "
            f"install Stablehand with its `{kind}` extra, as stablehand[{kind}]"
        ) from None
    async with (
        background() as tasks,
        aclosing(backend_class(BackendContext(config, tasks))) as backend,
    ):
        yield backend
