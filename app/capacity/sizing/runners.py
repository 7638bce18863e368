"""Works out how many runners a repo needs, and how a second runner changed the repo's waits."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from app.capacity.series import DAY, JobSeries, hour_of, percentile, seconds_at_each_level

PERIOD = 30 * DAY
MIN_JOBS = 20
# Jobs must come in this many different hours, since one big matrix shows no pattern.
MIN_HOURS = 10
LONG_WAIT = 60


@dataclass(frozen=True)
class Sizing:
    jobs: int
    hours: int  # A job was queued in this many different hours.
    want: int | None  # The repo needs this many runners. This is None until there is enough data.
    uncapped: int | None  # This is `want` before `max_per_repo` is applied.
    peak: int
    wait_p90_s: float | None
    waited_share: float  # This share of the jobs waited over a minute.


@dataclass(frozen=True, slots=True)
class WaitSummary:
    jobs: int
    days: float
    wait_p90_s: float | None  # This is None until there is enough data.


def size(series: JobSeries, now: float, cap: int | None) -> Sizing | None:
    """Return the sizing that the last 30 days suggest, or None if they had no job."""
    first = bisect_left(series.queued_at, now - PERIOD)
    waits = sorted(series.wait[first:])
    if not waits:
        return None
    seconds = seconds_at_each_level(series.spans(first))
    hours = len(set(map(hour_of, series.queued_at[first:])))
    usual = _p90_level(seconds) if len(waits) >= MIN_JOBS and hours >= MIN_HOURS else None
    return Sizing(
        jobs=len(waits),
        hours=hours,
        want=min(usual, cap) if usual and cap else usual,
        uncapped=usual,
        peak=max(seconds, default=1),
        wait_p90_s=percentile(waits, 90),
        waited_share=sum(wait > LONG_WAIT for wait in waits) / len(waits),
    )


def together(history: Iterable[JobSeries], now: float) -> int:
    """Return how many runners all of these jobs would need if they shared their runners."""
    recent = (series.spans(bisect_left(series.queued_at, now - PERIOD)) for series in history)
    return _p90_level(seconds_at_each_level(heapq.merge(*recent)))


def _p90_level(seconds: Mapping[int, float]) -> int:
    """Return the fewest runners that suffice for 90% of the time in which there is any work."""
    levels = sorted(seconds)
    covered = list(accumulate(10 * seconds[level] for level in levels))
    return levels[bisect_left(covered, 9 * sum(seconds.values()))] if levels else 1


def before_and_after(
    history: Iterable[JobSeries], split: float, now: float
) -> tuple[WaitSummary, WaitSummary]:
    """Summarize one repo's waits for up to 30 days before `split`, and up to 30 days after."""
    history = list(history)
    earliest = min((series.queued_at[0] for series in history), default=now)
    before = _waits_between(history, max(earliest, split - PERIOD), split)
    return before, _waits_between(history, max(earliest, split), min(now, split + PERIOD))


def _waits_between(history: list[JobSeries], start: float, end: float) -> WaitSummary:
    waits = sorted(
        wait
        for jobs in history
        for wait in jobs.wait[bisect_left(jobs.queued_at, start) : bisect_left(jobs.queued_at, end)]
    )
    p90 = percentile(waits, 90) if len(waits) >= MIN_JOBS else None
    return WaitSummary(len(waits), round(max(0, end - start) / DAY, 1), p90)
