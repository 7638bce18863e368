"""The arguments and results of a backend's calls. All are plain data that can be sent over SSH."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from app.model.downloads import Downloaded
from app.model.host import Platform
from app.model.labels import Labels
from app.model.size import JobSize
from app.model.spec import Build


class Phase(StrEnum):
    STARTING = "starting"
    LISTENING = "listening"
    WORKING = "working"  # The runner has a job, as far as its host can tell.
    EXITED = "exited"


class Ending(StrEnum):
    """Why a runner ended, if its host knows."""

    OUT_OF_MEMORY = "out-of-memory"
    DISK_FULL = "disk-full"
    REBOOT = "reboot"


class IncidentType(StrEnum):
    OVER_SIZE = "over-size"  # Memory ran out, and the host ended the job for being over its size.
    WITHIN_SIZE = "within-size"  # The kernel killed a process of a job that was within its size.
    # The job was the furthest over its size while macOS was short of memory.
    CAUSED_PRESSURE = "caused-pressure"
    PROCESSES = "processes"  # The host ended the job for having too many processes.


@dataclass(frozen=True, slots=True)
class Incident:
    """What happened to a job when its host ran short of memory or processes.

    `used` and `allowed` count processes for `IncidentType.PROCESSES`, and otherwise bytes.
    """

    kind: IncidentType
    used: int
    allowed: int


@dataclass(frozen=True, slots=True)
class Activity:
    """What a runner's present job uses, or else its last job. A figure is None if unmeasured."""

    cpu_s: float | None = None  # This leaves out the runner's own start-up.
    memory_bytes: int | None = None  # This is the present use, including the runner's own.
    peak_memory_bytes: int | None = None
    out_of_memory: bool = False  # Whether the job was killed for lack of memory.
    refusal: str | None = None  # If the guard ended the job, this says why.
    incident: Incident | None = None
    downloads: Downloaded | None = None  # This counts what the job asked of the download cache.
    # This is on any clock of the host's, so only the time between two readings has a meaning.
    measured_at: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class RunnerLogs:
    """The last output of a runner, which can hold secrets."""

    exit_code: int | None = None
    output: str = ""  # This is the end of the listener's output.
    diagnostics: str = ""  # This is the end of each file in `_diag`, under the file's name.


@dataclass(frozen=True, slots=True)
class Instance:
    """A runner's process, container or Pod. Its flags and counts begin anew at each start."""

    name: str
    phase: Phase
    took_job: bool = False
    # This is the listener's exit code, or None if it runs or nobody saw it end.
    exit_code: int | None = None
    output: str = ""  # These are the runner's last lines, once it has exited.
    problem: str | None = None  # If the runner is stuck while starting, this says why.
    listened: bool = False
    in_job: bool = False  # Whether the listener has announced a job, and not yet that job's end.
    jobs: int = 0  # A persistent runner has taken this many jobs.
    folder: str | None = None  # Only a persistent runner has a folder on its host.
    ending: Ending | None = None
    activity: Activity | None = None
    version: str | None = None  # A container's listener has printed this as its version.


@dataclass(frozen=True, slots=True)
class Adopted:
    """A hand-registered runner, as its folder and processes show it."""

    folder: str
    name: str
    github_id: int
    github_url: str
    created_at: float  # The runner was registered at this time.
    listening: bool = False
    working: bool = False
    activity: Activity | None = None


@dataclass(frozen=True, slots=True)
class Adoptions:
    runners: tuple[Adopted, ...] = ()
    problems: tuple[str, ...] = ()  # Each sentence names a folder or pattern that gave no runner.


@dataclass(frozen=True, slots=True)
class Release:
    """A version of the Actions runner, as GitHub lists it for one platform."""

    version: str
    platform: Platform
    url: str
    sha256: str | None
    token: str | None = field(default=None, repr=False)


def version_key(version: str) -> list[int]:
    return [int(part) for part in re.findall("[0-9]{1,9}", version)]


@dataclass(frozen=True, slots=True)
class Registration:
    """What `config.sh` needs to register a persistent runner."""

    url: str
    token: str = field(repr=False)
    labels: Labels
    group: str | None = None


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    """What a backend needs to start a runner.

    A spec with neither `jit_config` nor `registration` restarts an existing persistent runner.
    """

    name: str
    # This holds the settings' `env` and the guard's rules.
    env: Mapping[str, str] = field(repr=False)
    jit_config: str | None = field(default=None, repr=False)
    registration: Registration | None = None
    # This maps the name of each file that the guard reads to its text.
    files: Mapping[str, str] = field(default_factory=dict)
    # The image and limits come from the runner's pool, or else from its host.
    build: Build = field(default_factory=Build)
    size: JobSize | None = None  # This applies until `Backend.resize` gives the job's size.
    # Runners with the same key may share caches. A runner with None gets no cache.
    cache_key: str | None = None
    # Runners with the same key work at the same path, whenever that path is free.
    workspace_key: str | None = None
