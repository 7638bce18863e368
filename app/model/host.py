"""What is known about a place where runners run."""

from dataclasses import dataclass, field
from enum import StrEnum

from app.model.disk import Disk
from app.model.problem import Problem


class Pressure(StrEnum):
    NORMAL = "normal"
    WARNING = "warning"
    CRITICAL = "critical"


@dataclass(frozen=True, slots=True)
class Reading:
    """None means unmeasured, never zero."""

    cores: int | None = None
    load: float | None = None  # one-minute average
    free_disk: int | None = None  # bytes, where runners work
    pressure: Pressure | None = None
    memory_free_percent: float | None = None
    swapins_per_s: float | None = None  # pages
    swap_used: int | None = None  # bytes; shown, but never gated on, since it only accumulates
    memory_bytes: int | None = None  # all that the machine has
    # Where its jobs live in a cgroup that gives them less than the machine has:
    memory_limit_bytes: int | None = None
    cpu_limit: float | None = None
    disks: tuple[Disk, ...] = ()  # each file system that jobs write to


@dataclass(frozen=True, slots=True)
class Platform:
    """Spelled as GitHub's default labels are."""

    os: str = "Linux"  # or macOS
    arch: str = "X64"  # or ARM64, ARM


PLATFORMS = [Platform(os, arch) for os in ("Linux", "macOS") for arch in ("X64", "ARM64", "ARM")]


@dataclass(frozen=True, slots=True)
class RejectedRelease:
    """A release of the runner that a host cannot use, while another release works there."""

    version: str
    cause: str
    serving: str  # The host starts runners of this version meanwhile.


@dataclass(frozen=True, slots=True)
class CutOff:
    """A host runs an outdated version of the runner, to which GitHub will stop giving jobs."""

    host: str
    version: str
    newest: str
    at: float | None  # GitHub does not always give the date.
    pool: str | None = None  # It is set if the version comes from this pool's own image.


@dataclass(frozen=True, slots=True)
class Site:
    """Where a backend keeps runners: one account on a machine, an engine, or a namespace."""

    id: str = ""  # It is the same by whichever address the site is reached, and empty if unknown.
    hosts: tuple[str, ...] = ()  # These hosts of this installation have left something there.


@dataclass(frozen=True, slots=True)
class HostReport:
    """A backend's answer to "how are you?"."""

    platform: Platform = field(default_factory=Platform)
    reading: Reading = field(default_factory=Reading)
    foreign_jobs: int = 0  # jobs on this machine whose runners we neither started nor adopted
    runner_size: int = 0  # bytes of disk that one more runner takes
    preparing: str | None = None  # progress of a download or pull that launches must wait for
    blocked: str | None = None  # why nothing more can start here, in the engine's own words
    problems: tuple[Problem, ...] = ()  # These need a person, though launches go on.
    caches: frozenset[str] = frozenset()  # each `LaunchSpec.cache_key` that has files kept here
    job_users: int | None = None  # With a group in `run_as`, this many of its users can be used.
    rejected: RejectedRelease | None = None


@dataclass(frozen=True, slots=True)
class HostState:
    report: HostReport = field(default_factory=HostReport)
    heartbeat_at: float | None = None  # the last time that it answered
    problem: str | None = None  # why it did not answer the last time
    lists_runners: bool = False  # despite any problem
    drained: bool = False
    untried: bool = False  # no runner has been seen to work here since the daemon started
