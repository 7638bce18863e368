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
    HELD = "held"  # A job hook holds the job. The planner never gives this cause.
    UNKNOWN = "unknown"


class Wait(NamedTuple):
    cause: Cause
    reason: Reason
    pool: str | None = None  # This pool's labels and repos match the job.
    # A wait that only concerns the job's own target lasts until this time, unless the target's
    # jobs or runners change first. It is None for any other wait.
    until: float | None = None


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

    # The next job to start has position 1, among the jobs that wait for the same machines.
    position: int
    starts_at: float | None = None
    earliest: float | None = None
    latest: float | None = None


class HostSummary(NamedTuple):
    """A host's usage and limits, before the plan's own launches."""

    jobs: int  # This counts the host's own jobs, and the foreign jobs on its machine.
    ceiling: int
    runners: int  # Adopted runners are left out.
    # This is set if the host takes no runner at all, as when it is drained or does not answer.
    down: Reason | None
    # These reasons say why the host has room for no job that may come.
    shortages: tuple[Reason, ...]
    # If this is false, `ceiling` is only how many jobs of unknown size fit.
    ceiling_is_hard: bool = True
    # The remaining figures are those of the host's whole machine. An unmeasured total is None.
    cpus: float = 0.0
    memory_bytes: int = 0
    total_cpus: float | None = None
    total_memory_bytes: int | None = None
    memory_overcommit: int = 0  # Small jobs may borrow this much beyond the total.
    machine_jobs: int = 0
    # The machine runs a job, or has an ephemeral runner that waits for a job.
    machine_is_in_use: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    launches: Sequence[Launch] = ()
    retirements: Sequence[Retire] = ()
    restarts: Sequence[Runner] = ()
    deficits: Sequence[Deficit] = ()
    waits: Mapping[int, Wait] = field(default_factory=dict)  # The key is a job's id.
    sizes: Mapping[int, JobSize] = field(default_factory=dict)  # The key is a job's id.
    sizer: Sizer | None = field(default=None, compare=False)
    hosts: Mapping[str, HostSummary] = field(default_factory=dict)
    queued: int = 0  # This many queued jobs match a pool or an adopted runner.
    # The next snapshot carries this state.
    state: PlannerState = field(default_factory=PlannerState)
    # This is the earliest time at which a timer could change this plan, if nothing else happens.
    review_at: float | None = None
