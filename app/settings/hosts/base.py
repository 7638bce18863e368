"""The settings that every host has, and the questions that each kind of host answers.

The default answers are cautious: no pool can use a new kind of host until the kind says how its
jobs are kept from the daemon's secrets.
"""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from app.model.host import Platform
from app.model.problem import CheckResult, warning
from app.model.spec import Build
from app.settings.fields import (
    Amount,
    Count,
    Duration,
    Environment,
    FilePath,
    LabelList,
    Limit,
    Live,
    Section,
    Size,
    WatchedPath,
    matching,
)

THIS_MACHINE = ""
MAX_PROCESSES = 4096  # for one job, with its threads
_Destination = Annotated[
    str, matching(r"(ssh://)?\w[\w.@:%\[\]-]*", "write it as for ssh, like ci@mini2.local")
]
_Version = Annotated[
    str, matching(r"[0-9]{1,6}(\.[0-9]{1,6}){2}", 'write three numbers and no v, like "2.336.0"')
]

_CORES = os.cpu_count() or 1  # slow to ask for in every plan


def default_ceiling(cores: float | None = None) -> int:
    """How many jobs of unknown size run at once. By default of this machine."""
    return max(2, int(cores or _CORES) // 4)


class BaseHost(Section):
    works_over_ssh: ClassVar[bool] = True
    has_persistent_runners: ClassVar[bool] = False
    # A host that runs images needs no runner package, and a pool's image and size shape a runner.
    runs_images: ClassVar[bool] = True
    # This is true where a refusal to start runners only means that something has run out.
    unblocks_by_itself: ClassVar[bool] = False

    ssh: _Destination | None = None
    """The machine that it is on, as `ssh` takes it. For process and Docker hosts."""
    ssh_config_file: FilePath | None = None
    """Used in place of the user's own SSH config."""
    agent_command: str = Field("stablehand agent", min_length=1)
    """What `ssh` runs on that machine."""
    labels: Live[LabelList] = ()
    """Put on every runner here, so that a job can name its machine."""
    env: Environment = Field(default_factory=dict)
    """Variables given to jobs. Secret ones belong in `env_file`."""
    env_file: WatchedPath | None = None
    """A file on the daemon's machine with more variables, as `NAME=value` lines."""
    runner_version: _Version | None = None
    """Pins the runner's package or official image. By default the newest that starts here."""
    ceiling: Live[Limit | None] = None
    """A hard limit on its jobs at once. Required where the machine cannot be measured."""
    total_cpus: Live[Amount | None] = None
    """What the CPUs of its machine's jobs may add up to. By default all that it has."""
    total_memory: Live[Annotated[Size, Field(gt=0)] | None] = None
    """The same for memory. By default all but a tenth, or all but 1GB if that is less."""
    overtake_limit: Live[Duration] = 300
    """Smaller jobs may pass one that does not fit, until it has waited this long."""
    max_runners: Live[Limit] = 32
    """Runners that may exist, busy or not. Adopted ones do not count."""
    max_load_per_core: Live[Amount] = 4.0
    """Nothing more starts above this one-minute load per core."""
    min_free_disk: Live[Size] = 10 * 10**9
    """Nothing starts below this much free disk. On jobs' other disks, a tenth is enough."""
    max_swapins_per_s: Live[Count] = 20
    """Nothing more starts above this many pages swapped in per second."""
    block_on_pressure: Live[bool] = True
    """Start nothing more while the kernel reports memory pressure."""
    start_timeout: Live[Duration] = Field(300, gt=0)
    """A runner that is not listening after this long has failed to start."""
    finish_timeout: Live[Duration] = Field(120, gt=0)
    """A runner that is still on a job this long after GitHub completed it is stopped."""
    count_foreign_jobs: Live[bool] = True
    """Count jobs of this machine's other Actions runners against its room."""

    @property
    def is_local(self) -> bool:
        """Whether its jobs run on the daemon's own machine."""
        return False

    @property
    def machine(self) -> str | None:
        """Equal for hosts that share CPUs and memory. None where those cannot be measured."""
        return self.ssh or (THIS_MACHINE if self.is_local else None)

    @property
    def gpu_count(self) -> int | None:
        """How many GPUs it hands out. None where that is not ours to count."""
        return None

    @property
    def address(self) -> object:
        """Where it is. A host at another address has none of this one's runners."""
        return type(self)

    @property
    def build(self) -> Build:
        return Build()

    @property
    def runs_job_hooks(self) -> bool:
        """Whether its jobs take the job hooks' slots."""
        return False

    def likely_platform(self, daemon: Platform) -> Platform:
        """Guess the platform of a host that has not reported yet, given the daemon's own."""
        return Platform(arch=daemon.arch)

    def missing_isolation(self) -> str | None:
        """Say what a job could do that the operator has not agreed to, and how to prevent that."""
        return "this kind of host does not say how it keeps jobs from the App's key"

    def describe_isolation(self, name: str) -> list[CheckResult]:
        """Tell the doctor how far the jobs of the host called `name` are kept from secrets."""
        headline = "The doctor has no check that this kind of host keeps jobs from secrets."
        step = "Check by hand that a job cannot read `state_dir` or the App's key."
        return [warning(f"host {name}", "isolation-unchecked", headline, step)]

    @property
    def paths_open_to_jobs(self) -> list[tuple[str, Path]]:
        """Jobs can reach these paths on the daemon's machine. Each comes with its setting's name.

        A kind of host that does not say is assumed to let jobs reach every file.
        """
        return [("backend", Path("/"))]

    @property
    def named_files(self) -> dict[str, Path]:
        """A backup includes these files. By default they are the paths in the kind's own settings,
        apart from the paths that are open to jobs."""
        skipped = {*BaseHost.model_fields, *dict(self.paths_open_to_jobs)}
        return {key: v for key, v in self if isinstance(v, Path) and key not in skipped}

    @property
    def secret_paths(self) -> list[Path]:
        """No job on any host may reach these paths."""
        return list(self.named_files.values())

    @property
    def runner_root(self) -> Path | None:
        """The host keeps its runners' folders here, if it keeps any on its machine."""
        return None

    @property
    def adopted_dirs(self) -> tuple[Path, ...]:
        """The host adopts the hand-registered runners in these folders, which may be globs."""
        return ()

    @property
    def job_group(self) -> str | None:
        """This names the group whose users run the jobs, if each runner has a user of its own."""
        return None

    @property
    def belongings(self) -> str:
        """This phrase tells the operator what `stablehand uninstall` removes from the host."""
        return "all that Stablehand has put there"

    def advice_when_down(self, name: str) -> str:
        machine = self.ssh or "this machine"
        return f"Correct it under [hosts.{name}] in the config file, or on {machine}."

    @model_validator(mode="after")
    def _remote_needs_a_ceiling(self) -> Self:
        if self.machine is None and self.ceiling is None:
            raise ValueError("set `ceiling`: a remote host's cores cannot be counted from here")
        return self


def equal_shares(hosts: Collection[BaseHost], cores: float | None = None) -> int:
    """Into how many parts the machine of these hosts is cut, for jobs of unknown size."""
    cores = min((host.total_cpus for host in hosts if host.total_cpus), default=cores)
    return max([default_ceiling(cores), *(host.ceiling or host.gpu_count or 0 for host in hosts)])
