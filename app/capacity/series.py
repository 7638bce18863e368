"""Holds finished jobs, and counts how many would have run at once if none had waited."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from app.model.labels import Labels

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY


class TraceJob(NamedTuple):
    repo: str
    labels: Labels
    queued_at: float
    duration: float
    name: str = ""
    workflow: str | None = None
    cpus: float | None = None  # `cpus` and `memory` are the job's size, if that is known.
    memory: int | None = None
    waited: float | None = None  # The job really waited so long. Only stored history tells.


class RepoPool(NamedTuple):
    """A repo and a pool. Sizing and the forecast treat the jobs of each such pair separately."""

    repo_id: int
    pool: str | None  # This is None for self-hosted jobs that no pool matches.


class JobSeries:
    """A list of jobs, oldest first. It is kept in columns, so a million jobs take little memory."""

    def __init__(self) -> None:
        self.queued_at = array("d")
        self.duration = array("d")
        self.wait = array("d")

    def add(self, queued_at: float, duration: float, wait: float) -> None:
        self.queued_at.append(queued_at)
        self.duration.append(duration)
        self.wait.append(wait)

    def spans(self, first: int = 0) -> Iterator[tuple[float, float]]:
        return zip(self.queued_at[first:], self.duration[first:], strict=True)


def steps(spans: Iterable[tuple[float, float]]) -> Iterator[tuple[float, int]]:
    """Yield each time at which a job starts or ends, with the number of jobs running after it.

    `spans` are (start, length), oldest first. Jobs that only touch do not overlap.
    """
    ends: list[float] = []
    for start, length in spans:
        while ends and ends[0] <= start:
            yield heapq.heappop(ends), len(ends)
        if length > 0:
            heapq.heappush(ends, start + length)
            yield start, len(ends)
    while ends:
        yield heapq.heappop(ends), len(ends)


def seconds_at_each_level(spans: Iterable[tuple[float, float]]) -> dict[int, float]:
    """Return for how many seconds exactly n jobs ran at once, for each n from 1 up."""
    seconds: dict[int, float] = defaultdict(float)
    since, level = 0.0, 0
    for at, running in steps(spans):
        if level and at > since:
            seconds[level] += at - since
        since, level = at, running
    return dict(seconds)


def hourly_peaks(spans: Iterable[tuple[float, float]]) -> dict[int, int]:
    """Return the most jobs at once in each hour in which a job arrived, by the hour's start."""
    peaks: dict[int, int] = {}
    level = 0
    for at, running in steps(spans):
        if running > level and running > peaks.get(hour := hour_of(at), 0):
            peaks[hour] = running
        level = running
    return peaks


def hour_of(at: float) -> int:
    return int(at // HOUR) * HOUR


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """Return the percentile by the nearest-rank method, so the result is one of the values."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None
