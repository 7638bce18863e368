"""`[hosts.NAME]`: a place where runners run, with one section type per backend."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from app.settings.fields import (
    Amount,
    Count,
    Duration,
    Environment,
    FilePath,
    LabelList,
    Limit,
    Live,
    RunnerPath,
    Section,
    Size,
    UserName,
    Words,
    matching,
)

_EngineUrl = Annotated[
    str,
    matching(r"unix://.+|https://[^@]+", "write unix://PATH or https://HOST:PORT"),
]


def default_ceiling() -> int:
    return max(2, (os.cpu_count() or 1) // 4)


class BaseHost(Section):
    labels: Live[LabelList] = ()
    """Put on every runner here, so that a job can name its machine."""
    env: Environment = Field(default_factory=dict)
    """Variables given to jobs."""
    ceiling: Live[Limit] = Field(default_factory=default_ceiling)
    """Jobs at once. By default a quarter of the cores, 2 at least. Required on a remote host."""
    max_runners: Live[Limit] = 32
    """Runners that may exist, busy or not."""
    max_load_per_core: Live[Amount] = 4.0
    """Nothing more starts above this one-minute load per core."""
    min_free_disk: Live[Size] = 10 * 10**9
    """Nothing starts below this much free disk."""
    max_swapins_per_s: Live[Count] = 20
    """Nothing more starts above this many pages swapped in per second."""
    block_on_pressure: Live[bool] = True
    """Start nothing more while the kernel reports memory pressure."""
    start_timeout: Live[Duration] = Field(300, gt=0)
    """A runner that is not listening after this long has failed to start."""
    count_foreign_jobs: Live[bool] = True
    """Count jobs of this machine's other Actions runners towards `ceiling`."""

    @property
    def is_local(self) -> bool:
        """Whether its jobs run on the daemon's own machine."""
        return False

    @property
    def runner_limit(self) -> int:
        return self.max_runners

    @model_validator(mode="after")
    def _remote_needs_a_ceiling(self) -> Self:
        if not self.is_local and "ceiling" not in self.model_fields_set:
            raise ValueError("set `ceiling`: a remote host's cores cannot be counted from here")
        return self


class ProcessHost(BaseHost):
    backend: Literal["process"] = "process"
    """Runners are processes on this machine."""
    root: RunnerPath = Field(Path("~/stablehand-runners"), validate_default=True)
    """Holds runner folders and the package cache. No spaces, and outside `state_dir`."""
    run_as: UserName | None = None
    """The user that jobs run as. A host that a pool uses needs this or `trust_jobs`."""
    trust_jobs: bool = False
    """Run jobs as the daemon's own user, who can read the App's key."""
    runner_dirs: Words[FilePath] = ()
    """Folders of hand-registered runners to adopt; paths or globs."""
    tool_cache_size: Live[Size] = 5 * 10**9
    """The most that each private repo's tool cache keeps between jobs; 0 keeps none."""

    @property
    def is_local(self) -> bool:
        return True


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
    def runner_limit(self) -> int:
        return min(self.max_runners, len(self.gpus)) if self.gpus else self.max_runners

    @model_validator(mode="after")
    def _dind_has_its_own_network(self) -> Self:
        if self.dind and self.network == "host":
            raise ValueError("`dind` on the host's network would rewrite this machine's firewall")
        return self


class KubernetesHost(BaseHost):
    backend: Literal["kubernetes"]
    """Each runner is a Pod."""
    kubeconfig: FilePath | None = None
    """By default the Pod's own service account, or else the usual kubeconfig."""
    context: str | None = None
    """The kubeconfig context."""
    namespace: str = "stablehand-runners"
    """Where Pods are created."""
    image: str | None = None
    """By default the official image at GitHub's current runner version."""
    arch: Literal["X64", "ARM64"] = "X64"
    """The architecture of the nodes that Pods are placed on."""
    pod_template_file: FilePath | None = None
    """A Pod in YAML to start from, with a container named `runner`."""


def _backend_of(host: Any) -> Any:
    return (
        host.get("backend", "process") if isinstance(host, dict) else getattr(host, "backend", "")
    )


Host = Annotated[
    Annotated[ProcessHost, Tag("process")]
    | Annotated[DockerHost, Tag("docker")]
    | Annotated[KubernetesHost, Tag("kubernetes")],
    Discriminator(
        _backend_of,
        custom_error_type="backend",
        custom_error_message='backend should be "process", "docker" or "kubernetes"',
    ),
]
