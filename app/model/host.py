"""The types that describe a host: its platform, its readings and its state."""

from dataclasses import dataclass, field
from enum import StrEnum

from app.model.disk import Disk
from app.model.downloads import DownloadsReport
from app.model.problem import Problem


class Pressure(StrEnum):
    NORMAL = "normal"
    WARNING = "warning"
    CRITICAL = "critical"


@dataclass(frozen=True, slots=True)
class Reading:
    """A host's measurements. A figure that was not measured is None, never zero."""

    cores: int | None = None
    load: float | None = None  # This is the one-minute load average.
    free_disk: int | None = None  # This many bytes are free on the disk that holds the runners.
    pressure: Pressure | None = None
    memory_free_percent: float | None = None
    swapins_per_s: float | None = None  # This counts pages.
    # Used swap, in bytes, is shown but never limits launches, since it only accumulates.
    swap_used: int | None = None
    memory_bytes: int | None = None  # This is the machine's total memory.
    # These two limits are set if the jobs' cgroup gives them less than the machine has.
    memory_limit_bytes: int | None = None
    cpu_limit: float | None = None
    disks: tuple[Disk, ...] = ()  # Each file system that jobs write to is listed.


@dataclass(frozen=True, slots=True)
class Platform:
    """An operating system and an architecture, spelled as in GitHub's default labels."""

    os: str = "Linux"  # The other value is "macOS".
    arch: str = "X64"  # The other values are "ARM64" and "ARM".


MACOS_PLACES = 2  # macOS runs this many guests of its own kind on one Mac.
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
    pool: str | None = None  # This is set if the version comes from the pool's own image.


@dataclass(frozen=True, slots=True)
class Site:
    """Where a backend keeps runners: one account on a machine, an engine, or a namespace."""

    id: str = ""  # A site has the same id through every address. The id is empty if it is unknown.
    # These hosts of this installation have left runners or files at the site.
    hosts: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class HostReport:
    """What a backend reports about its host each time that the host is checked."""

    platform: Platform = field(default_factory=Platform)
    reading: Reading = field(default_factory=Reading)
    # This many jobs run on the machine on runners that we neither started nor adopted.
    foreign_jobs: int = 0
    runner_size: int = 0  # One more runner takes this many bytes of disk.
    # This describes the progress of a download or pull that launches must wait for.
    preparing: str | None = None
    # This says, in the container engine's own words, why no more runners can start.
    blocked: str | None = None
    problems: tuple[Problem, ...] = ()  # These problems need a person, but do not stop launches.
    # The host keeps cached files for each `LaunchSpec.cache_key` in this set.
    caches: frozenset[str] = frozenset()
    # If `run_as` names a group, this many of the group's users can run jobs.
    job_users: int | None = None
    # A Mac runs two macOS guests at most. Other programs leave this many places for our runners.
    macos_places: int | None = None
    rejected: RejectedRelease | None = None
    downloads: DownloadsReport | None = None  # This is None if the host has no download cache.


@dataclass(frozen=True, slots=True)
class HostState:
    report: HostReport = field(default_factory=HostReport)
    heartbeat_at: float | None = None  # The host last answered at this time.
    problem: str | None = None  # This says why the host's last check failed.
    lists_runners: bool = False  # The host can list its runners, even if it has a problem.
    drained: bool = False
    untried: bool = False  # No runner has been seen to work on the host since the daemon started.
