"""What is said to a backend and by it. All of it is plain data, which can cross a wire."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from app.model.host import Platform
from app.model.labels import Labels
from app.model.size import JobSize
from app.model.spec import Build


class Phase(StrEnum):
    STARTING = "starting"
    LISTENING = "listening"
    WORKING = "working"  # it has a job, as far as this host can tell
    EXITED = "exited"


class Ending(StrEnum):
    """Why a runner ended, where its host knows."""

    OUT_OF_MEMORY = "out-of-memory"
    DISK_FULL = "disk-full"
    REBOOT = "reboot"


class IncidentKind(StrEnum):
    OVER_SIZE = "over-size"  # Memory ran out, and its host ended it for being over its size.
    WITHIN_SIZE = "within-size"  # The kernel killed one of its processes all the same.
    CAUSED_PRESSURE = "caused-pressure"  # It was furthest over its size while macOS was short.
    PROCESSES = "processes"  # Its host ended it for having too many.


@dataclass(frozen=True, slots=True)
class Incident:
    """What befell a job when its host ran short. The figures are bytes, or else processes."""

    kind: IncidentKind
    used: int
    allowed: int


@dataclass(frozen=True, slots=True)
class Activity:
    """Of a runner's present job, or else its last. None means unmeasured."""

    cpu_s: float | None = None  # less the runner's own start-up
    memory_bytes: int | None = None  # now; the runner's is included
    peak_memory_bytes: int | None = None
    out_of_memory: bool = False  # it was killed for needing more than it had
    refusal: str | None = None  # why the guard ended it
    incident: Incident | None = None


@dataclass(frozen=True, slots=True)
class RunnerLogs:
    """They can hold secrets."""

    exit_code: int | None = None
    output: str = ""  # the end of the listener's
    diagnostics: str = ""  # the end of each file in `_diag`, under its name


@dataclass(frozen=True, slots=True)
class Instance:
    """A runner's process, container or Pod."""

    name: str
    phase: Phase
    took_job: bool = False  # since it was last started
    exit_code: int | None = None  # the listener's own; None if it runs, or if nobody saw it end
    output: str = ""  # its last lines, once it has exited
    problem: str | None = None  # why it is not starting
    listened: bool = False  # since it was last started
    jobs: int = 0  # how many a persistent runner has taken since then
    folder: str | None = None  # of a persistent runner, on its host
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
    created_at: float  # when it was registered
    listening: bool = False
    working: bool = False
    activity: Activity | None = None


@dataclass(frozen=True, slots=True)
class Adoptions:
    runners: tuple[Adopted, ...] = ()
    problems: tuple[str, ...] = ()  # for each folder or pattern that gave no runner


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
    """With neither `jit_config` nor `registration`, it restarts a persistent runner."""

    name: str
    env: Mapping[str, str] = field(repr=False)  # the settings' `env`, and the guard's rules
    jit_config: str | None = field(default=None, repr=False)
    registration: Registration | None = None
    files: Mapping[str, str] = field(default_factory=dict)  # text for the guard, by file name
    build: Build = field(default_factory=Build)  # its pool's image and limits, else its host's
    size: JobSize | None = None  # until `Backend.resize` gives its job's
    cache_key: str | None = None  # runners with one key may share what is kept; None gets nothing
    workspace_key: str | None = None  # runners with one key get one path, where it is free
