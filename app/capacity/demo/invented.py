"""Invents a history for the demo, with working days, a nightly build and one repo that grew.

It also holds three things to find: a job whose memory tripled, a step that became slower, and a
build that the last nightly run slowed down.
"""

import heapq
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from app.capacity.series import DAY, HOUR, WEEK, hour_of
from app.model.job import JobStep
from app.model.samples import UsageSample

WEEKS = 8
CORES = 12
MEMORY = 28e9
JOBS_AT_ONCE = 3  # The demo's pool charges each job 8GB.
SECOND_RUNNER_AGE = 16 * DAY
FAILURE_RATE = 0.04
_SAMPLE_EVERY = 120
_NIGHTLY_AT = 2 * HOUR


class _Kind(NamedTuple):
    main_step: str
    cpus: float
    memory: float


_KINDS = {
    "lint": _Kind("Lint", 0.2, 140e6),
    "check": _Kind("Check types", 0.3, 200e6),
    "test": _Kind("Run tests", 0.5, 270e6),
    "package": _Kind("Package", 0.6, 500e6),
    "build": _Kind("Build", 0.9, 650e6),
    "nightly": _Kind("Build every target", 0.9, 750e6),
}
# These steps take these shares of a job's time, and its main step takes the rest.
_FIRST_STEPS = {"Set up job": 0.01, "Check out": 0.03, "Install dependencies": 0.16}
_LAST_STEPS = {"Upload results": 0.04, "Complete job": 0.005}


class InventedJob(NamedTuple):
    name: str
    queued_at: float
    steps: Sequence[JobStep]
    started_at: float
    completed_at: float
    cpus: float
    memory: int
    failed: bool = False
    starved: bool = False  # The host was overloaded during this job's main step.


class _RepoPattern(NamedTuple):
    pushes: float  # This is the chance of a push in a working hour.
    jobs: tuple[str, ...]  # Each push starts these jobs.
    nightly: int  # The nightly build has this many jobs.


_PATTERNS = (
    _RepoPattern(0.92, ("lint", "test", "build"), 0),
    _RepoPattern(0.3, ("test",), 6),
    _RepoPattern(0.12, ("check", "package"), 0),
    _RepoPattern(0.2, ("test",), 0),
)


def invented_jobs(repos: int, now: float) -> Iterator[tuple[int, InventedJob]]:
    """Yield each finished job with the number of its repo, in the order of the queue.

    The jobs share one host, first come first served. At first, repo 0 has only one runner.
    """
    noise = random.Random(0)
    night = int((now - _NIGHTLY_AT - HOUR) // DAY * DAY + _NIGHTLY_AT) + 20
    queue = [(night, 0, "build")] + [
        (queued_at, repo, name)
        for repo in range(repos)
        for queued_at, names in _runs(_PATTERNS[repo % len(_PATTERNS)], random.Random(repo), now)
        for name in names
    ]
    free_at, only_runner_free_at = [0.0] * JOBS_AT_ONCE, 0.0
    for queued_at, repo, name in sorted(queue, key=lambda entry: entry[0]):
        has_one_runner = repo == 0 and queued_at < now - SECOND_RUNNER_AGE
        ready_at = max(queued_at, free_at[0], only_runner_free_at if has_one_runner else 0)
        slower = {"Build": 2.6} if queued_at == night else {}
        if (repo, name) == (1, "test") and queued_at > now - 10 * DAY:
            slower = {"Install dependencies": 5}
        job = _job(name, queued_at, int(ready_at) + noise.randint(3, 12), slower, noise)
        if (repo, name) == (0, "test") and queued_at > now - 6 * DAY:
            job = job._replace(memory=3 * job.memory)
        if queued_at == night:
            job = job._replace(cpus=job.cpus / 2.2, starved=True)
        elif noise.random() < FAILURE_RATE:
            job = _failing(job, noise)
        heapq.heapreplace(free_at, job.completed_at)
        only_runner_free_at = job.completed_at if has_one_runner else only_runner_free_at
        if job.completed_at < now:
            yield repo, job


def _job(
    name: str,
    queued_at: float,
    started_at: int,
    slower: dict[str, float],
    noise: random.Random,
) -> InventedJob:
    kind, seconds = _KINDS[name.split(maxsplit=1)[0]], noise.uniform(300, 450)
    rest = 1 - sum((_FIRST_STEPS | _LAST_STEPS).values())
    steps, at = [], started_at
    for step, share in (_FIRST_STEPS | {kind.main_step: rest} | _LAST_STEPS).items():
        start, at = at, at + round(seconds * share * slower.get(step, 1))
        steps.append(JobStep(step, start, at, "success"))
    cpus, memory = (figure * noise.uniform(0.9, 1.06) for figure in (kind.cpus, kind.memory))
    return InventedJob(name, queued_at, steps, started_at, at, cpus, int(memory))


def _failing(job: InventedJob, noise: random.Random) -> InventedJob:
    """Return the job with its main step failing partway, and the later steps skipped."""
    main = len(_FIRST_STEPS)
    start, end = _main_period(job)
    at = round(noise.uniform(start + 10, end))
    failed = job.steps[main]._replace(completed_at=at, conclusion="failure")
    skipped = [JobStep(name, at, at, "skipped") for name in _LAST_STEPS]
    return job._replace(steps=[*job.steps[:main], failed, *skipped], completed_at=at, failed=True)


def _main_period(job: InventedJob) -> tuple[int, int]:
    step = job.steps[len(_FIRST_STEPS)]
    return step.started_at or 0, step.completed_at or 0


def _runs(
    pattern: _RepoPattern, rng: random.Random, now: float
) -> Iterator[tuple[int, tuple[str, ...]]]:
    for hour in range(hour_of(now) - WEEKS * WEEK, hour_of(now), HOUR):
        when = datetime.fromtimestamp(hour, UTC)
        working = when.weekday() < 5 and when.hour in (8, 9, 10, 11, 13, 14, 15, 16)
        if pattern.nightly and hour % DAY == _NIGHTLY_AT:
            yield hour + 60, tuple(f"nightly {part + 1}" for part in range(pattern.nightly))
        elif rng.random() < (pattern.pushes if working else 0.015):
            yield hour + rng.randrange(HOUR), pattern.jobs


def invented_samples(job: InventedJob) -> Iterator[UsageSample]:
    """Yield what a job used: little at first, and then more and more during its main step."""
    rng, (start, end) = random.Random(job.started_at), _main_period(job)
    for at in range(int(job.completed_at), int(job.started_at), -10):
        progress = (at - start) / (end - start)
        in_main_step = 0 < progress <= 1
        cpus = job.cpus * (1.2 if in_main_step else 0.35) * rng.uniform(0.85, 1.15)
        memory = job.memory * (min(0.4 + progress, 1) if in_main_step else 0.2)
        yield UsageSample(at, cpus, int(memory))


def invented_readings(
    jobs: Sequence[InventedJob], now: float
) -> Iterator[tuple[int, int, float, float]]:
    """Yield (time, running jobs, load, percent of memory free) for a host that ran `jobs`."""
    rng = random.Random(0)
    running = _counts((job.started_at, job.completed_at) for job in jobs)
    overloaded = _counts(_main_period(job) for job in jobs if job.starved)
    for at in _sample_times(now):
        load = 3 * CORES if overloaded[at] else 0.3 + 1.6 * running[at] ** 1.1
        free = 100 - 100 * (2.5e9 + 0.6e9 * running[at]) / MEMORY
        yield at, running[at], round(load * rng.uniform(0.9, 1.1), 2), round(free, 1)


def invented_queue(jobs: Sequence[InventedJob], now: float) -> Iterator[tuple[int, int, int]]:
    """Yield (time, queued jobs, running jobs)."""
    queued = _counts((job.queued_at, job.started_at) for job in jobs)
    running = _counts((job.started_at, job.completed_at) for job in jobs)
    return ((at, queued[at], running[at]) for at in _sample_times(now))


def _sample_times(now: float) -> range:
    return _times_within(now - 30 * DAY, now)


def _times_within(start: float, end: float) -> range:
    return range(int(start // _SAMPLE_EVERY + 1) * _SAMPLE_EVERY, int(end) + 1, _SAMPLE_EVERY)


def _counts(periods: Iterable[tuple[float, float]]) -> Counter[int]:
    """Count how many of the periods hold the time of each sample."""
    return Counter(at for period in periods for at in _times_within(*period))
