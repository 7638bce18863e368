"""How many runners a repo's jobs call for, and what a second runner did to its waits."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from app.capacity.series import DAY, JobSeries, hour_of, percentile, seconds_at_each_level

PERIOD = 30 * DAY
MIN_JOBS = 20
MIN_HOURS = 10  # one big matrix is many jobs, but only one observation
LONG_WAIT = 60


@dataclass(frozen=True)
class Sizing:
    jobs: int
    hours: int  # in which a job was queued
    want: int | None  # None until there is enough data
    uncapped: int | None  # before `max_per_repo`
    peak: int
    wait_p90_s: float | None
    waited_share: float  # of jobs that waited over a minute


@dataclass(frozen=True, slots=True)
class WaitSummary:
    jobs: int
    days: float
    wait_p90_s: float | None  # None until there is enough data


def size(series: JobSeries, now: float, cap: int | None) -> Sizing | None:
    """By the last 30 days. None if there was no job in them."""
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
    """What `want` would be for all of these jobs as one."""
    recent = (series.spans(bisect_left(series.queued_at, now - PERIOD)) for series in history)
    return _p90_level(seconds_at_each_level(heapq.merge(*recent)))


def _p90_level(seconds: Mapping[int, float]) -> int:
    """The fewest runners that suffice for nine tenths of the time in which there is any work."""
    levels = sorted(seconds)
    covered = list(accumulate(10 * seconds[level] for level in levels))
    return levels[bisect_left(covered, 9 * sum(seconds.values()))] if levels else 1


def before_and_after(
    history: Iterable[JobSeries], split: float, now: float
) -> tuple[WaitSummary, WaitSummary]:
    """One repo's waits for up to 30 days on each side of `split`."""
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
