"""Opens a host's backend, importing an engine's client library only when a host needs it."""

import pkgutil
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import hooks
from app.backends.base import BackendContext
from app.scaler.hosts.backend import Backend, BackendError, HostConfig
from app.tasks import background

BACKENDS = {
    "process": "app.backends.process:ProcessBackend",
    "docker": "app.backends.container.docker:DockerBackend",
    "kubernetes": "app.backends.container.kubernetes:KubernetesBackend",
    "ssh": "app.backends.ssh.backend:SshBackend",  # any of those, on another machine
}


@asynccontextmanager
async def open_backend(
    config: HostConfig, hooks_dir: Path = hooks.FOLDER
) -> AsyncIterator[Backend]:
    kind = "ssh" if config.host.ssh else config.host.backend
    try:
        backend_class = pkgutil.resolve_name(BACKENDS[kind])
    except ModuleNotFoundError as error:
        raise BackendError(
            f"hosts.{config.name}: the {kind} backend needs {error.name}; "
            f"install Stablehand with its `{kind}` extra, as stablehand[{kind}]"
        ) from None
    async with (
        background() as tasks,
        aclosing(backend_class(BackendContext(config, tasks, hooks_dir))) as backend,
    ):
        yield backend
