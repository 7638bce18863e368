"""What each job and each runner is charged.

GitHub chooses which job a runner takes. So runners with no job yet are charged for the largest
jobs that they could get: the first for the largest, a second just like it for the next, and so on.
Those left over are charged for the largest job that is known to come their way.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from app.model.directory import Target
from app.model.job import Job, Status
from app.model.labels import Labels, fits, folded
from app.model.runner import Runner, State
from app.model.size import UNKNOWN, JobSize, Profile, SizeSource
from app.model.spec import Kind
from app.planner.snapshot import Snapshot
from app.settings import Settings

CPU_SETTLES_AFTER = 10.0  # before that, a job's mean says little
_POOL, _HOST, _LEARNED, _SHARE = SizeSource


class Place(NamedTuple):
    """Runners of one place can get the same jobs."""

    pool: str | None
    host: str
    target: Target
    labels: Labels

    @classmethod
    def of(cls, runner: Runner) -> "Place":
        return cls(runner.pool, runner.host, runner.target, runner.labels)


class Claim(NamedTuple):
    """What a runner takes of its host."""

    size: JobSize
    gpus: int | None
    lasts: float = math.inf  # at most, once it has its job


class _QueuedSizes(NamedTuple):
    """Of the jobs that runners of one place could get, the largest first."""

    by_cpus: list[JobSize]
    memory: list[int]
    lasts: float


class Sizer:
    def __init__(
        self, snapshot: Snapshot, settings: Settings, shares: Mapping[str, JobSize]
    ) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self.shares = shares
        self.profile = snapshot.profile_of
        self.is_uniform = not (snapshot.profiles or snapshot.peaks or snapshot.activity)
        self._limits = {name: host.build for name, host in settings.hosts.items()}
        self._by_target: dict[Target, dict[Labels, list[Job]]] = {}
        self._peaks: dict[Target, dict[Labels, int]] = {}
        self._narrowed: dict[tuple[Place, Labels], Place] = {}
        self._queued: dict[Place, _QueuedSizes] = {}
        self._claims: dict[tuple[Place, int], Claim] = {}
        self._unknown: dict[tuple[str | None, str], Claim] = {}

    def size(self, profile: Profile, name: str | None, host: str) -> JobSize:
        share, limits = self.shares[host], self._limits[host]
        cpus, memory, source = share
        if profile.cpus is not None:
            cpus, memory, source = profile.cpus, profile.memory_bytes or memory, _LEARNED
        elif (profile.memory_bytes or 0) > memory:  # it outgrew its share before it was learned
            memory, source = profile.memory_bytes or 0, _LEARNED
        if limits.cpus or limits.memory:
            cpus, memory, source = limits.cpus or cpus, limits.memory or memory, _HOST
        pool = self._settings.pools.get(name or "")
        if pool and (pool.cpus or pool.memory):
            cpus, memory, source = pool.cpus or cpus, pool.memory or memory, _POOL
        return JobSize(cpus, memory, source)

    def learns(self, pool: str | None, host: str) -> bool:
        """Whether the settings leave a job's size to its history."""
        return self.unknown(pool, host).size.source is _SHARE

    def unknown(self, pool: str | None, host: str) -> Claim:
        """Of a job that has no history."""
        if (claim := self._unknown.get((pool, host))) is None:
            claim = self._unknown[pool, host] = self.claim(UNKNOWN, pool, host)
        return claim

    def claim(self, profile: Profile, name: str | None, host: str) -> Claim:
        pool = self._settings.pools.get(name or "")
        return Claim(self.size(profile, name, host), pool.gpus if pool else 0, _lasts(profile))

    def nth_claim(self, place: Place, nth: int) -> Claim:
        """Of a runner with no job, after `nth` others like it. Past the queue, any job may come."""
        if self.is_uniform:
            return self.unknown(place.pool, place.host)
        if (place, nth) not in self._claims:
            by_cpus, memory, lasts = self._queued_at(place)
            if nth < len(by_cpus):
                cpus, _, source = by_cpus[nth]
                size = JobSize(cpus, memory[nth], source)
                claim = Claim(size, self.unknown(place.pool, place.host).gpus, lasts)
            else:
                claim = self.claim(Profile(memory_bytes=self._peak(place)), place.pool, place.host)
            self._claims[place, nth] = claim
        return self._claims[place, nth]

    def largest_for(self, runner: Runner) -> JobSize:
        """Return the size of the largest job that a runner could get, or could have got."""
        if runner.is_standing and runner.state is not State.BUSY:  # it is charged nothing yet
            return self.unknown(runner.pool, runner.host).size
        return self.nth_claim(Place.of(runner), 0).size

    def has_heard_from(self, host: str) -> bool:
        """Until a host has answered, an equal share of it is not known."""
        state = self._snapshot.hosts.get(host)
        return host in self.shares and state is not None and state.heartbeat_at is not None

    def _queued_at(self, place: Place) -> _QueuedSizes:
        if place not in self._queued:
            jobs = self._fitting(place)
            profiles = [self.profile(job) for job in jobs if job.status is Status.QUEUED]
            sizes = [self.size(profile, place.pool, place.host) for profile in profiles]
            self._queued[place] = _QueuedSizes(
                sorted(sizes, reverse=True),
                sorted((size.memory_bytes for size in sizes), reverse=True),
                max(map(_lasts, profiles), default=math.inf),
            )
        return self._queued[place]

    def _peak(self, place: Place) -> int:
        """The most memory that a job with fitting labels is known to need, queued or not."""
        if not self._snapshot.peaks:
            return 0
        if (peaks := self._peaks.get(place.target)) is None:
            peaks = self._peaks[place.target] = {}
            for repo in self._snapshot.directory.repos_of(place.target):
                for labels, memory in self._snapshot.peaks.get(repo.id, {}).items():
                    peaks[labels] = max(memory, peaks.get(labels, 0))
        return max((peaks[labels] for labels in peaks if fits(labels, place.labels)), default=0)

    def narrowed(self, place: Place, wanted: Labels) -> Place:
        """With only the `wanted` labels, if that keeps off jobs of another size or priority."""
        if not (self._snapshot.profiles or self._settings.priorities):
            return place
        if (place, wanted) not in self._narrowed:
            self._narrowed[place, wanted] = self._narrow(place, wanted)
        return self._narrowed[place, wanted]

    def _narrow(self, place: Place, wanted: Labels) -> Place:
        kept = tuple(label for label in place.labels if label.casefold() in folded(wanted))
        narrow = place._replace(labels=kept)
        if self.learns(place.pool, place.host) and self._peak(narrow) < self._peak(place):
            return narrow
        asked = {labels for labels in self._jobs_at(place.target) if fits(labels, place.labels)}
        if all(fits(labels, wanted) for labels in asked):
            return place
        sizes = (self.size(self.profile(job), *place[:2]) for job in self._fitting(place))
        first = next(sizes)
        if not self._settings.priorities and all(size == first for size in sizes):
            return place
        return narrow

    def running(self, runner: Runner) -> tuple[JobSize, float | None]:
        """The larger of its job's size and its use, and when that job is expected to end."""
        job = self.job_of(runner)
        profile = self.profile(job) if job else UNKNOWN
        cpus, memory, source = self.size(profile, runner.pool, runner.host)
        ends_at = runner.state_since + profile.duration_s if profile.duration_s else None
        use = self._snapshot.activity.get(runner.key)
        if use is None:
            return JobSize(cpus, memory, source), ends_at
        if job is None and use.memory_bytes and source is _SHARE:  # it is over, and will not grow
            return JobSize(0, use.memory_bytes, source), None
        ran = self._snapshot.now - runner.state_since
        # CPU can be overcommitted, and a job of unknown size keeps to its share, as to a slot.
        if use.cpu_s and ran >= CPU_SETTLES_AFTER and source is not _SHARE:
            cpus = max(cpus, use.cpu_s / ran)
        memory = max(memory, use.memory_bytes or 0, use.peak_memory_bytes or 0)
        return JobSize(cpus, memory, source), ends_at

    def job_of(self, runner: Runner) -> Job | None:
        """GitHub can say that a one-job runner has its job before the host has seen it start."""
        if runner.state is State.BUSY:
            return self._started.get(runner.job_id or 0)
        return self._by_runner.get(runner.name) if runner.kind is Kind.EPHEMERAL else None

    @cached_property
    def _by_runner(self) -> dict[str, Job]:
        return {job.runner_name: job for job in self._snapshot.jobs if job.runner_name}

    @cached_property
    def _started(self) -> dict[int, Job]:
        ids = {runner.job_id for runner in self._snapshot.runners}
        return {job.id: job for job in self._snapshot.jobs if job.id in ids}

    @cached_property
    def _by_repo(self) -> dict[int, list[Job]]:
        by_repo = defaultdict(list)
        for job in self._snapshot.jobs:
            by_repo[job.repo_id].append(job)
        return by_repo

    def _jobs_at(self, target: Target) -> dict[Labels, list[Job]]:
        if target not in self._by_target:
            found = self._by_target[target] = defaultdict(list)
            for repo in self._snapshot.directory.repos_of(target):
                for job in self._by_repo.get(repo.id, ()):
                    found[job.labels].append(job)
        return self._by_target[target]

    def _fitting(self, place: Place) -> Iterator[Job]:
        for labels, jobs in self._jobs_at(place.target).items():
            if fits(labels, place.labels):
                yield from jobs


def _lasts(profile: Profile) -> float:
    return math.inf if profile.long_duration_s is None else profile.long_duration_s
