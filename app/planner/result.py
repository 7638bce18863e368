"""A plan: what to do, what is still missing afterwards, and why each job waits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from app.model.directory import Target
from app.model.labels import Labels
from app.model.reason import Reason
from app.model.runner import Runner
from app.model.size import JobSize
from app.planner.limits.sizes import Sizer
from app.planner.snapshot import PlannerState


class Cause(StrEnum):
    STARTING = "starting"
    NOT_LIVE = "not-live"
    PACING = "pacing"
    POOL_LIMIT = "pool-limit"
    HOST_LIMIT = "host-limit"
    HOST_DOWN = "host-down"
    LAUNCH_FAILING = "launch-failing"
    RUNNER_DOWN = "runner-down"
    UNSERVED = "unserved"
    LABEL_MISMATCH = "label-mismatch"
    UNROUTABLE = "unroutable"
    REFUSED = "refused"
    GATED = "gated"
    GITHUB_HOLDING = "github-holding"
    GITHUB_HOSTED = "github-hosted"
    HELD = "held"  # by a job hook, which the planner does not see
    UNKNOWN = "unknown"


class Wait(NamedTuple):
    cause: Cause
    reason: Reason
    pool: str | None = None  # the pool whose labels and repos match the job, if one does


class Launch(NamedTuple):
    pool: str
    host: str
    target: Target
    labels: Labels
    reason: Reason


class Retire(NamedTuple):
    runner: Runner
    reason: Reason


class Deficit(NamedTuple):
    """Runners that a pool still lacks, for one reason, once the plan is carried out."""

    pool: str
    targets: tuple[Target, ...]
    runners: int
    why: Wait


class Estimate(NamedTuple):
    """When a queued job is expected to start. The times are None where history does not tell."""

    position: int  # 1 for the next to start among jobs that wait for the same machines
    starts_at: float | None = None
    earliest: float | None = None
    latest: float | None = None


class HostLoad(NamedTuple):
    """A host as the gate saw it, before the plan's own launches."""

    jobs: int  # its own, and those on its machine that are not ours
    ceiling: int
    runners: int  # without adopted ones
    down: Reason | None  # why it takes no runner at all: drained, or not answering
    shortages: tuple[Reason, ...]  # why a job of unknown size would not be admitted
    ceiling_is_hard: bool = True  # else it is how many jobs of unknown size fit
    cpus: float = 0.0  # charged on its machine
    memory_bytes: int = 0
    total_cpus: float | None = None  # None where unmeasured
    total_memory_bytes: int | None = None
    machine_jobs: int = 0  # with those of its machine's other hosts


@dataclass(frozen=True, slots=True)
class Plan:
    launches: Sequence[Launch] = ()
    retirements: Sequence[Retire] = ()
    restarts: Sequence[Runner] = ()
    deficits: Sequence[Deficit] = ()
    waits: Mapping[int, Wait] = field(default_factory=dict)  # by job id
    sizes: Mapping[int, JobSize] = field(default_factory=dict)  # of jobs that are ours, by id
    sizer: Sizer | None = field(default=None, compare=False)  # it gives the sizes of runners
    hosts: Mapping[str, HostLoad] = field(default_factory=dict)
    queued: int = 0  # queued jobs that a pool or an adopted runner matches
    state: PlannerState = field(default_factory=PlannerState)  # for the next snapshot
    # The earliest time at which a timer could change this plan, if nothing else happens.
    review_at: float | None = None
