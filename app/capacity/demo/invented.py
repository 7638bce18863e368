"""Invents a history for the demo, with working days, a nightly build and one repo that grew."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from app.capacity.series import DAY, HOUR, WEEK, hour_of

WEEKS = 8
CORES = 12
SECOND_RUNNER_AGE = 16 * DAY
_SAMPLE_EVERY = 300
# Each job uses this many CPUs and bytes of memory.
SIZES = {
    "lint": (0.2, 150_000_000),
    "check": (0.3, 200_000_000),
    "test": (0.5, 400_000_000),
    "package": (0.6, 500_000_000),
    "build": (0.9, 700_000_000),
    "nightly": (0.9, 800_000_000),
}


class InventedJob(NamedTuple):
    name: str
    queued_at: float
    started_at: float
    completed_at: float


class _RepoPattern(NamedTuple):
    pushes: float  # This is the chance of a push in a working hour.
    jobs: tuple[str, ...]  # Each push starts these jobs.
    nightly: int  # The nightly build has this many jobs.
    runners: int


_PATTERNS = (
    _RepoPattern(0.92, ("lint", "test", "build"), 0, 1),
    _RepoPattern(0.3, ("test",), 6, 4),
    _RepoPattern(0.12, ("check", "package"), 0, 2),
    _RepoPattern(0.2, ("test",), 0, 1),
)


def invented_jobs(nth_repo: int, now: float) -> Iterator[InventedJob]:
    """Yield one repo's finished jobs. The first repo gains a second runner partway through."""
    rng = random.Random(nth_repo)
    pattern = _PATTERNS[nth_repo % len(_PATTERNS)]
    free_at = [0.0] * pattern.runners + ([now - SECOND_RUNNER_AGE] if nth_repo == 0 else [])
    for queued_at, names in _runs(pattern, rng, now):
        for name in names:
            started_at = max(queued_at, free_at[0]) + rng.randint(3, 12)
            completed_at = started_at + rng.randint(150, 600)
            heapq.heapreplace(free_at, completed_at)
            if completed_at < now:
                yield InventedJob(name, queued_at, started_at, completed_at)


def _runs(
    pattern: _RepoPattern, rng: random.Random, now: float
) -> Iterator[tuple[int, tuple[str, ...]]]:
    for hour in range(hour_of(now) - WEEKS * WEEK, hour_of(now), HOUR):
        when = datetime.fromtimestamp(hour, UTC)
        working = when.weekday() < 5 and when.hour in (8, 9, 10, 11, 13, 14, 15, 16)
        if pattern.nightly and when.hour == 2:
            yield hour + 60, tuple(f"nightly {part + 1}" for part in range(pattern.nightly))
        elif rng.random() < (pattern.pushes if working else 0.015):
            yield hour + rng.randrange(HOUR), pattern.jobs


def invented_load(jobs: list[InventedJob], now: float) -> Iterator[tuple[int, int, float]]:
    """Yield (time, running jobs, load) for each reading of a host that ran `jobs`."""
    rng = random.Random(0)
    running = Counter(
        step
        for job in jobs
        for step in range(
            int(job.started_at // _SAMPLE_EVERY) + 1, int(job.completed_at // _SAMPLE_EVERY) + 1
        )
    )
    for step in range(int((now - 30 * DAY) // _SAMPLE_EVERY), int(now // _SAMPLE_EVERY)):
        load = (0.3 + 1.6 * running[step] ** 1.1) * rng.uniform(0.8, 1.2)
        yield step * _SAMPLE_EVERY, running[step], round(load, 2)


def invented_queue(jobs: list[InventedJob], now: float) -> Iterator[tuple[int, int, int]]:
    """Yield (time, queued jobs, running jobs) for each minute of the last day."""
    recent = [job for job in jobs if job.completed_at > now - DAY]
    for at in range(int(now - DAY), int(now), 60):
        queued = sum(job.queued_at <= at < job.started_at for job in recent)
        yield at, queued, sum(job.started_at <= at < job.completed_at for job in recent)
