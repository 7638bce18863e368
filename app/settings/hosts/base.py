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
MAX_PROCESSES = 4096  # This is the default limit on one job's processes and threads.
_Destination = Annotated[
    str, matching(r"(ssh://)?\w[\w.@:%\[\]-]*", "write it as for ssh, like ci@mini2.local")
]
_Version = Annotated[
    str, matching(r"[0-9]{1,6}(\.[0-9]{1,6}){2}", 'write three numbers and no v, like "2.336.0"')
]

_CORES = os.cpu_count() or 1  # The count is read once, because reading it in every plan is slow.


def default_ceiling(cores: float | None = None) -> int:
    """Return how many jobs of unknown size run at once on `cores`, by default this machine's."""
    return max(2, int(cores or _CORES) // 4)


class BaseHost(Section):
    works_over_ssh: ClassVar[bool] = True
    has_persistent_runners: ClassVar[bool] = False
    # On a host that runs images, a pool's image and size shape a runner.
    runs_images: ClassVar[bool] = True
    # Where this is false, the host needs the runner's package.
    images_hold_the_runner: ClassVar[bool] = True
    # This is true where a refusal to start runners only means that something has run out.
    unblocks_by_itself: ClassVar[bool] = False

    ssh: _Destination | None = None
    """The machine that the host is on, written as for `ssh`. A Kubernetes host has none."""
    ssh_config_file: FilePath | None = None
    """A file that `ssh` uses in place of the user's own SSH config."""
    agent_command: str = Field("stablehand agent", min_length=1)
    """The command that `ssh` runs on the host's machine."""
    labels: Live[LabelList] = ()
    """Labels that every runner on this host gets, so that a job can ask for the machine."""
    env: Environment = Field(default_factory=dict)
    """Variables given to jobs. Secret ones belong in `env_file`."""
    env_file: WatchedPath | None = None
    """A file on the daemon's machine with more variables, as `NAME=value` lines."""
    runner_version: _Version | None = None
    """The version of the runner's package or official image. By default the newest that starts
    here."""
    ceiling: Live[Limit | None] = None
    """The most jobs that run here at once. It is required where the machine cannot be measured."""
    total_cpus: Live[Amount | None] = None
    """The CPUs that all jobs on the machine may use together. By default all of its CPUs."""
    total_memory: Live[Annotated[Size, Field(gt=0)] | None] = None
    """The memory that all jobs on the machine may use together. By default a tenth of it, or 1GB if
    that is more, is held back for the system."""
    overtake_limit: Live[Duration] = 300
    """Smaller jobs may pass a job that does not fit, until that job has waited this long."""
    max_runners: Live[Limit] = 32
    """The most runners that may exist here, busy or not. Adopted runners do not count."""
    max_load_per_core: Live[Amount] = 4.0
    """No more runners start while the one-minute load per core is above this."""
    min_free_disk: Live[Size] = 10 * 10**9
    """No runner starts with less free disk than this. For other disks that jobs write to, a tenth
    of the disk is enough."""
    max_swapins_per_s: Live[Count] = 20
    """No more runners start while more pages than this are swapped in per second."""
    block_on_pressure: Live[bool] = True
    """Start no more runners while the kernel reports memory pressure."""
    start_timeout: Live[Duration] = Field(300, gt=0)
    """A runner that is not listening after this long has failed to start."""
    finish_timeout: Live[Duration] = Field(120, gt=0)
    """A runner that is still on a job this long after GitHub completed it is stopped."""
    count_foreign_jobs: Live[bool] = True
    """Count the jobs of other Actions runners on this machine when deciding what fits."""

    @property
    def is_local(self) -> bool:
        """This is true if the host's jobs run on the daemon's own machine."""
        return False

    @property
    def machine(self) -> str | None:
        """Hosts that share CPUs and memory have the same value.

        It is None if they are unmeasured.
        """
        return self.ssh or (THIS_MACHINE if self.is_local else None)

    @property
    def gpu_count(self) -> int | None:
        """The host hands out this many GPUs. It is None if Stablehand does not count them."""
        return None

    @property
    def address(self) -> object:
        """This identifies where the host is. When it changes, the old runners are left behind."""
        return type(self)

    @property
    def build(self) -> Build:
        return Build()

    @property
    def runs_job_hooks(self) -> bool:
        """This is true if the host's jobs take slots from the job hooks."""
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
        """A backup includes these files.

        By default they are the paths in the kind's own settings, apart from those open to jobs.
        """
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
    """Return how many jobs of unknown size share the machine that `hosts` are on."""
    cores = min((host.total_cpus for host in hosts if host.total_cpus), default=cores)
    return max([default_ceiling(cores), *(host.ceiling or host.gpu_count or 0 for host in hosts)])
