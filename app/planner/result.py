"""A plan: what to do, what is still missing afterwards, and why each job waits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from app.model.directory import Target
from app.model.labels import Labels
from app.model.reason import Reason
from app.model.runner import Runner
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


class HostLoad(NamedTuple):
    """A host as the gate saw it, before the plan's own launches."""

    jobs: int  # running on its machine, ours or not
    ceiling: int
    runners: int
    down: Reason | None  # why it takes no runner at all: drained, or not answering
    shortages: tuple[Reason, ...]  # every reason why one more runner would not be admitted


@dataclass(frozen=True, slots=True)
class Plan:
    launches: Sequence[Launch] = ()
    retirements: Sequence[Retire] = ()
    restarts: Sequence[Runner] = ()
    deficits: Sequence[Deficit] = ()
    waits: Mapping[int, Wait] = field(default_factory=dict)  # by job id
    hosts: Mapping[str, HostLoad] = field(default_factory=dict)
    queued: int = 0  # queued jobs that a pool or an adopted runner matches
    state: PlannerState = field(default_factory=PlannerState)  # for the next snapshot
    # The earliest time at which a timer could change this plan, if nothing else happens.
    review_at: float | None = None
