"""How each kind of job has fared lately."""

import heapq
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_low

from app.capacity.series import WEEK, JobSeries, percentile
from app.model.size import JobKind

KINDS_KEPT = 2000
RUNS_FOR_A_TREND = 3  # on each side


@dataclass(frozen=True, slots=True)
class KindSummary:
    kind: JobKind
    runs: int
    duration_s: float  # the median
    wait_p90_s: float | None
    trend: float | None  # of its median duration, in the last week over the weeks before


def summarize(history: Mapping[JobKind, JobSeries], now: float) -> list[KindSummary]:
    """Those that took the most time in all come first."""
    kinds = heapq.nlargest(KINDS_KEPT, history, key=lambda kind: sum(history[kind].duration))
    return [_summary(kind, history[kind], now) for kind in kinds]


def _summary(kind: JobKind, jobs: JobSeries, now: float) -> KindSummary:
    split = bisect_left(jobs.queued_at, now - WEEK)
    before, lately, trend = jobs.duration[:split], jobs.duration[split:], None
    if min(len(before), len(lately)) >= RUNS_FOR_A_TREND and (usual := median_low(before)):
        trend = round(median_low(lately) / usual - 1, 2)
    wait = percentile(sorted(jobs.wait), 90)
    return KindSummary(kind, len(jobs.duration), median_low(jobs.duration), wait, trend)
