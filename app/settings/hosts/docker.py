"""A host whose runners are containers."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from app.model.spec import Build
from app.settings.fields import (
    Amount,
    FilePath,
    Live,
    Size,
    Words,
    matching,
)
from app.settings.hosts.base import BaseHost

_EngineUrl = Annotated[
    str,
    matching(r"unix://.+|https://[^@]+", "write unix://PATH or https://HOST:PORT"),
]


class DockerHost(BaseHost):
    backend: Literal["docker"]
    """Each runner is a container on Docker or Podman."""
    url: _EngineUrl = "unix:///var/run/docker.sock"
    """The engine: `unix://PATH`, or `https://HOST:PORT`."""
    tls_dir: FilePath | None = None
    """Holds `ca.pem`, `cert.pem` and `key.pem` for a remote engine."""
    image: str | None = None
    """By default the official image at GitHub's current runner version."""
    network: str | None = None
    """The network that containers join."""
    cpus: Live[Amount | None] = None
    """CPU limit of each runner."""
    memory: Live[Size | None] = None
    """Memory limit of each runner."""
    shm_size: Live[Size | None] = None
    """Size of `/dev/shm`."""
    gpus: Words[Annotated[str, Field(coerce_numbers_to_str=True)]] = ()
    """GPU indexes or UUIDs. Each runner gets one to itself."""
    volumes: Words[str] = ()
    """Mounts, as `SOURCE:TARGET` or `SOURCE:TARGET:ro`."""
    dind: bool = False
    """Give each runner a privileged Docker daemon of its own."""
    dind_image: str = "docker:dind"
    """The image of that daemon."""

    @property
    def is_local(self) -> bool:
        return self.url.startswith("unix://")

    @property
    def gpu_count(self) -> int:
        return len(self.gpus)

    @property
    def address(self) -> object:
        return self.url, self.tls_dir

    @property
    def build(self) -> Build:
        return Build(image=self.image, cpus=self.cpus, memory=self.memory)

    @model_validator(mode="after")
    def _dind_has_its_own_network(self) -> Self:
        if self.dind and self.network == "host":
            raise ValueError("`dind` on the host's network would rewrite this machine's firewall")
        return self
