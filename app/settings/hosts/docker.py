"""Defines the settings of a host whose runners are containers."""

from itertools import permutations
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from app.model.problem import CheckResult, note
from app.model.spec import Build
from app.settings.fields import (
    Amount,
    FilePath,
    Limit,
    Live,
    Size,
    WebUrl,
    Words,
    matching,
)
from app.settings.hosts.base import MAX_PROCESSES, BaseHost

DIND_DATA = "/var/lib/docker"
_HOME = PurePosixPath("/home/runner")
# A cache at or above one of these would hide the runner or the guard, or let a job replace them.
_NEVER_KEPT = [
    _HOME / path for path in ("bin", "externals", "_diag", "_work/_temp", "/opt/stablehand")
]


def _cache_path(text: str) -> str:
    path = _HOME / text.strip().removeprefix("~/")
    if not text.strip().startswith(("/", "~/")) or ".." in path.parts or ":" in text:
        raise ValueError(f"write {text!r} as a path in the container, like ~/.npm or /var/cache/x")
    if any(each.is_relative_to(path) or path.is_relative_to(each) for each in _NEVER_KEPT):
        raise ValueError(f"{path} holds the runner's own files, which no job may leave to the next")
    return str(path)


_EngineUrl = Annotated[
    str,
    matching(r"unix://.+|https://[^@]+", "write unix://PATH or https://HOST:PORT"),
]


class DockerHost(BaseHost):
    unblocks_by_itself: ClassVar[bool] = True

    backend: Literal["docker"]
    """Each runner is a container on Docker or Podman."""
    url: _EngineUrl = "unix:///var/run/docker.sock"
    """The engine's address: `unix://PATH`, or `https://HOST:PORT`."""
    tls_dir: FilePath | None = None
    """A folder that holds `ca.pem`, `cert.pem` and `key.pem` for a remote engine."""
    image: str | None = None
    """The runners' image. By default the official image at GitHub's current runner version."""
    network: str | None = None
    """The network that containers join."""
    cpus: Live[Amount | None] = None
    """CPU limit of each runner."""
    memory: Live[Size | None] = None
    """Memory limit of each runner."""
    max_processes: Live[Limit] = MAX_PROCESSES
    """A job that has this many processes and threads is ended."""
    shm_size: Live[Size | None] = None
    """Size of `/dev/shm`."""
    gpus: Words[Annotated[str, Field(coerce_numbers_to_str=True)]] = ()
    """GPU indexes or UUIDs. Each runner gets one GPU to itself, or as many as its pool's `gpus`."""
    volumes: Words[str] = ()
    """Mounts, as `SOURCE:TARGET` or `SOURCE:TARGET:ro`."""
    dind: bool = False
    """Give each runner a privileged Docker daemon of its own."""
    dind_image: str = "docker:dind"
    """The image of the `dind` daemon."""
    dind_mtu: Annotated[int, Field(ge=576, le=65535)] | None = None
    """The MTU of the `dind` daemon's networks. By default 1500, or the runner's MTU if that is
    lower."""
    registry_mirror: WebUrl | None = None
    """A mirror of Docker Hub for the `dind` daemon to pull from."""
    caches: Words[Annotated[str, AfterValidator(_cache_path)]] = ()
    """Folders in the container to keep between jobs. A job gets them as the last job of its private
    repo's default branch left them."""
    cache_budget: Live[Size] = 50 * 10**9
    """The most disk space that all caches on this host may take together."""

    @property
    def is_local(self) -> bool:
        return self.url.startswith("unix://") and not self.ssh

    @property
    def gpu_count(self) -> int:
        return len(self.gpus)

    @property
    def address(self) -> object:
        return self.url, self.tls_dir, self.ssh

    @property
    def build(self) -> Build:
        return Build(image=self.image, cpus=self.cpus, memory=self.memory)

    def missing_isolation(self) -> str | None:
        return None

    def describe_isolation(self, name: str) -> list[CheckResult]:
        return [
            note(
                f"host {name}",
                "engine-socket",
                f"Jobs get the engine's socket ({volume}), and so control of its machine.",
                "Remove it from `volumes`.",
            )
            for volume in self.volumes
            if volume.partition(":")[0].endswith(("docker.sock", "podman.sock"))
        ]

    @property
    def paths_open_to_jobs(self) -> list[tuple[str, Path]]:
        sources = (Path(volume.partition(":")[0]) for volume in self.volumes)
        return [("volumes", each.resolve()) for each in sources if each.root and self.is_local]

    @property
    def named_files(self) -> dict[str, Path]:
        parts = ("ca.pem", "cert.pem", "key.pem")
        return {f"tls_dir/{part}": self.tls_dir / part for part in parts} if self.tls_dir else {}

    @property
    def secret_paths(self) -> list[Path]:
        return [self.tls_dir] if self.tls_dir else []

    @property
    def belongings(self) -> str:
        return f"its containers, volumes and images at {self.url}"

    def advice_when_down(self, name: str) -> str:
        return f"Check that the engine runs, that this user may use it, and hosts.{name}.url."

    @model_validator(mode="after")
    def _dind_fits(self) -> Self:
        if self.dind and self.network == "host":
            raise ValueError("`dind` on the host's network would rewrite this machine's firewall")
        if self.dind and self.gpus:
            raise ValueError(
                "`dind` and `gpus` do not go together: a `container:` job would get no GPU, and "
                "the privileged daemon could take every runner's. Make two hosts on this engine"
            )
        if not self.dind and self.registry_mirror:
            raise ValueError("`registry_mirror` is for `dind`; the engine's own is in daemon.json")
        if not self.dind and self.dind_mtu:
            raise ValueError("`dind_mtu` is for `dind`; a runner has the MTU of its `network`")
        if not self.dind and DIND_DATA in self.caches:
            raise ValueError(f"{DIND_DATA} in `caches` needs `dind`")
        return self

    @model_validator(mode="after")
    def _caches_are_apart(self) -> Self:
        for outer, inner in permutations(self.caches, 2):
            if PurePosixPath(inner).is_relative_to(outer):
                raise ValueError(f"in `caches`, {outer} already holds {inner}")
        return self

    @model_validator(mode="after")
    def _ssh_reaches_a_socket(self) -> Self:
        if self.ssh and (self.tls_dir or not self.url.startswith("unix://")):
            raise ValueError("with `ssh`, `url` is a unix:// socket on that machine, without TLS")
        return self
