"""`[hosts.NAME]` describes a place where runners run. Each backend has its own section type."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from app.settings.hosts.base import THIS_MACHINE, BaseHost, default_ceiling, equal_shares
from app.settings.hosts.docker import DockerHost
from app.settings.hosts.kubernetes import KubernetesHost
from app.settings.hosts.process import ProcessHost
from app.settings.hosts.vm import VmHost

__all__ = [
    "HOST_KINDS",
    "THIS_MACHINE",
    "BaseHost",
    "DockerHost",
    "Host",
    "KubernetesHost",
    "ProcessHost",
    "VmHost",
    "default_ceiling",
    "equal_shares",
]

HOST_KINDS: dict[str, type[BaseHost]] = {
    "process": ProcessHost,
    "docker": DockerHost,
    "kubernetes": KubernetesHost,
    "vm": VmHost,
}


def _backend_of(host: Any) -> Any:
    return (
        host.get("backend", "process") if isinstance(host, dict) else getattr(host, "backend", "")
    )


Host = Annotated[
    Annotated[ProcessHost, Tag("process")]
    | Annotated[DockerHost, Tag("docker")]
    | Annotated[KubernetesHost, Tag("kubernetes")]
    | Annotated[VmHost, Tag("vm")],
    Discriminator(
        _backend_of,
        custom_error_type="backend",
        custom_error_message='backend should be "process", "docker", "kubernetes" or "vm"',
    ),
]
