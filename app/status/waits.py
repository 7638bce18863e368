"""Sums up how long jobs wait for our runners, counting the waits that have not ended yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

from app.capacity.series import percentile
from app.model.job import Job
from app.model.labels import github_hosted
from app.planner.result import Cause
from app.status.queue import JobStates

# More runners would not end a wait for one of these causes.
_NOT_FOR_A_RUNNER = (Cause.GATED, Cause.GITHUB_HOSTED)


@dataclass(frozen=True)
class RecentWaits:
    """These are the waits of the self-hosted jobs that wait, run or finished in the last day."""

    jobs: int
    p50_s: float
    p90_s: float
    p99_s: float


class OpenWaits(NamedTuple):
    waiting: list[float]  # These jobs have waited so long until now.
    started: list[float]


def open_waits(
    jobs: Iterable[Job], states: JobStates, held_s: Mapping[int, float], now: float
) -> OpenWaits:
    """Return the waits of unfinished jobs. `held_s` is how long the job hooks held each job."""
    waits = OpenWaits([], [])
    for job in jobs:
        if why := states.wait_of(job):
            if why.cause not in _NOT_FOR_A_RUNNER:
                waits.waiting.append(max(0, now - job.queued_at))
        elif job.started_at and not github_hosted(job.labels):
            waits.started.append(max(0, job.started_at - job.queued_at) + held_s.get(job.id, 0))
    return waits


def summed_up(waits: Iterable[float]) -> RecentWaits | None:
    if not (ordered := sorted(waits)):
        return None
    p50, p90, p99 = (cast("float", percentile(ordered, percent)) for percent in (50, 90, 99))
    return RecentWaits(len(ordered), p50, p90, p99)
