"""Summarizes the recent durations and waits of each kind of job."""

import heapq
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_low

from app.capacity.series import WEEK, JobSeries, percentile
from app.model.size import JobKind

KINDS_KEPT = 2000
RUNS_FOR_A_TREND = 3  # A trend needs this many runs in the last week, and as many before.


@dataclass(frozen=True, slots=True)
class KindSummary:
    kind: JobKind
    runs: int
    duration_s: float  # This is the median.
    wait_p90_s: float | None
    # A trend of 0.25 means that the last week's median duration is 25% above the earlier median.
    trend: float | None


def summarize(history: Mapping[JobKind, JobSeries], now: float) -> list[KindSummary]:
    """Return a summary of each kind of job, beginning with the kinds that took the most time."""
    kinds = heapq.nlargest(KINDS_KEPT, history, key=lambda kind: sum(history[kind].duration))
    return [_summary(kind, history[kind], now) for kind in kinds]


def _summary(kind: JobKind, jobs: JobSeries, now: float) -> KindSummary:
    split = bisect_left(jobs.queued_at, now - WEEK)
    before, lately, trend = jobs.duration[:split], jobs.duration[split:], None
    if min(len(before), len(lately)) >= RUNS_FOR_A_TREND and (usual := median_low(before)):
        trend = round(median_low(lately) / usual - 1, 2)
    wait = percentile(sorted(jobs.wait), 90)
    return KindSummary(kind, len(jobs.duration), median_low(jobs.duration), wait, trend)
