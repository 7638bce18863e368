"""The size of each job, and the size that each runner is charged for.

GitHub chooses which job a runner takes. So runners with no job yet are charged for the largest
jobs that they could get: the first for the largest, a second just like it for the next, and so on.
A runner that is left over is charged for the largest job that is known to come its way.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, Self

from app.model.directory import Target
from app.model.job import Job, Status
from app.model.labels import Labels, folded, routable
from app.model.runner import Runner, State
from app.model.size import UNKNOWN, JobSize, Profile, SizeSource
from app.model.spec import Build, Lifecycle
from app.planner.ledger import Capacity, Declared, Use
from app.planner.limits.machines import Machine
from app.planner.snapshot import Snapshot
from app.settings import Pool, Settings

CPU_SETTLES_AFTER = 10.0  # A job's mean use of CPU says little before this many seconds.


_LabelSet = frozenset[str]  # A job fits a runner if its folded labels are among the runner's.


class Placement(NamedTuple):
    """Where a runner runs and is registered. Runners with one placement can get the same jobs."""

    pool: str | None
    host: str
    target: Target
    labels: Labels

    @classmethod
    def of(cls, runner: Runner) -> Self:
        return cls(runner.pool, runner.host, runner.target, runner.labels)


class _QueuedSizes(NamedTuple):
    """The sizes of the jobs that the runners of one placement could get, with the largest first."""

    by_cpus: list[JobSize]
    memory: list[int]
    longest: float  # No job among them is expected to last longer.


def declared_by(section: Build | Pool | None) -> Declared:
    return Declared(section.cpus, section.memory) if section else Declared()


def use_of(runner: Runner, snapshot: Snapshot) -> Use:
    """Return what the job of a busy runner has been measured to use."""
    if (activity := snapshot.activity.get(runner.key)) is None:
        return Use()
    ran = snapshot.now - runner.state_since
    cpus = None if activity.cpu_s is None or ran < CPU_SETTLES_AFTER else activity.cpu_s / ran
    return Use(cpus, max(activity.memory_bytes or 0, activity.peak_memory_bytes or 0))


class Sizer:
    """Answers questions about one snapshot, and remembers the answers that are slow to find."""

    def __init__(
        self, snapshot: Snapshot, settings: Settings, machines: Mapping[str, Machine]
    ) -> None:
        self.capacities: Mapping[str, Capacity] = {n: m.capacities[n] for n, m in machines.items()}
        self.snapshot = snapshot
        self._settings = settings
        self._of_hosts = {name: declared_by(host.build) for name, host in settings.hosts.items()}
        self._of_pools = {name: declared_by(pool) for name, pool in settings.pools.items()}
        self._gpus = {name: pool.gpus for name, pool in settings.pools.items()}
        self._peaks: dict[Target, dict[_LabelSet, int]] = {}
        self._narrowed: dict[tuple[Placement, Labels], Placement] = {}
        self._queued: dict[Placement, _QueuedSizes] = {}

    def size(self, profile: Profile, pool: str | None, host: str) -> JobSize:
        of_pool = self._of_pools.get(pool or "") or Declared()
        return self.capacities[host].size_of(profile, self._of_hosts[host], of_pool)

    def learns(self, pool: str | None, host: str) -> bool:
        """Say whether the settings leave a job's size to its history."""
        return self.size(UNKNOWN, pool, host).source is SizeSource.SHARE

    def gpus(self, pool: str | None) -> int | None:
        return self._gpus.get(pool or "", 0)

    def nth_size(self, placement: Placement, nth: int) -> JobSize:
        """Return the size of a runner that has no job, and comes after `nth` others like it."""
        by_cpus, memory, _ = self._queued_at(placement)
        if nth < len(by_cpus):
            cpus, own_memory, source = by_cpus[nth]
            if source is SizeSource.SHARE and memory[nth] > own_memory:
                source = SizeSource.LEARNED  # The memory is that of another job, which is known.
            return JobSize(cpus, memory[nth], source)
        largest_known = Profile(memory_bytes=self._peak(placement))
        return self.size(largest_known, placement.pool, placement.host)

    def longest_job(self, placement: Placement) -> float:
        """Return how many seconds a job may last that a runner with this placement could get."""
        return self._queued_at(placement).longest

    def largest_for(self, runner: Runner) -> JobSize:
        """Return the size of the largest job that a runner could get, or could have got."""
        if runner.is_standing and runner.state is not State.BUSY:  # It is charged nothing yet.
            return self.size(UNKNOWN, runner.pool, runner.host)
        return self.nth_size(Placement.of(runner), 0)

    def has_heard_from(self, host: str) -> bool:
        """Until a host has answered, an equal share of it is not known."""
        state = self.snapshot.hosts.get(host)
        return host in self.capacities and state is not None and state.heartbeat_at is not None

    def _queued_at(self, placement: Placement) -> _QueuedSizes:
        if (found := self._queued.get(placement)) is None:
            profiles = self._fitting(placement)
            size_of = {p: self.size(p, placement.pool, placement.host) for p in set(profiles)}
            sizes = sorted([size_of[profile] for profile in profiles], reverse=True)
            memory = sorted([size.memory_bytes for size in sizes], reverse=True)
            longest = max([p.long_duration_s or math.inf for p in size_of], default=math.inf)
            found = _QueuedSizes(sizes, memory, longest)
            self._queued[placement] = found
        return found

    def _peak(self, placement: Placement) -> int:
        """Return the most memory that a job with fitting labels is known to need, queued or not."""
        if not self.snapshot.peaks:
            return 0
        if (peaks := self._peaks.get(placement.target)) is None:
            peaks = self._peaks[placement.target] = {}
            for repo in self.snapshot.directory.repos_of(placement.target):
                for labels, memory in self.snapshot.peaks.get(repo.id, {}).items():
                    peaks[folded(labels)] = max(memory, peaks.get(folded(labels), 0))
        offered = folded(placement.labels)
        return max([memory for asked, memory in peaks.items() if asked <= offered], default=0)

    def narrowed(self, placement: Placement, wanted: Labels) -> Placement:
        """Keep only the `wanted` labels, if that keeps off jobs of another size or priority."""
        if not (self.snapshot.profiles or self._settings.priorities):
            return placement
        if (found := self._narrowed.get((placement, wanted))) is None:
            asked = folded(wanted)
            kept = tuple([label for label in placement.labels if label.casefold() in asked])
            narrow = Placement(placement.pool, placement.host, placement.target, kept)
            found = narrow if self._is_worth_narrowing(placement, narrow) else placement
            self._narrowed[placement, wanted] = found
        return found

    def _is_worth_narrowing(self, whole: Placement, narrow: Placement) -> bool:
        if self._peak(narrow) < self._peak(whole) and self.learns(whole.pool, whole.host):
            return True
        offered, kept = folded(whole.labels), folded(narrow.labels)
        queued = self._queued_profiles.get(whole.target, {})
        if all(asked <= kept for asked in queued if asked <= offered):
            return False
        sizes = self._queued_at(whole)
        differ = sizes.by_cpus[0] != sizes.by_cpus[-1] or sizes.memory[0] != sizes.memory[-1]
        return differ or bool(self._settings.priorities)

    def job_size(self, runner: Runner) -> JobSize:
        """Return the size of the job that GitHub has said that a runner has."""
        job = self.job_of(runner)
        size = self.size(
            self.snapshot.profile_of(job) if job else UNKNOWN, runner.pool, runner.host
        )
        activity = self.snapshot.activity.get(runner.key)
        if job is None and activity and activity.memory_bytes and size.source is SizeSource.SHARE:
            # The job is over, so its use will not grow.
            return JobSize(0, activity.memory_bytes, size.source)
        return size

    def ends_at(self, runner: Runner) -> float | None:
        """Return when a runner's job should end, if its history tells."""
        job = self.job_of(runner)
        duration = self.snapshot.profile_of(job).duration_s if job else None
        return runner.state_since + duration if duration else None

    def has_work_queued(self, runner: Runner) -> bool:
        return bool(self._fitting(Placement.of(runner)))

    def job_of(self, runner: Runner) -> Job | None:
        """GitHub can say that a one-job runner has its job before the host has seen it start."""
        if runner.state is State.BUSY:
            return self._by_id.get(runner.job_id or 0)
        return self._by_runner.get(runner.name) if runner.kind is Lifecycle.EPHEMERAL else None

    @cached_property
    def _by_runner(self) -> dict[str, Job]:
        return {job.runner_name: job for job in self.snapshot.jobs if job.runner_name}

    @cached_property
    def _by_id(self) -> dict[int, Job]:
        return {job.id: job for job in self.snapshot.jobs}

    @cached_property
    def _queued_profiles(self) -> dict[Target, dict[_LabelSet, list[Profile]]]:
        found: dict[Target, dict[_LabelSet, list[Profile]]] = defaultdict(dict)
        snapshot = self.snapshot
        for job in snapshot.jobs:
            repo = snapshot.directory.repos.get(job.repo_id)
            if repo and job.status is Status.QUEUED and routable(job.labels):
                profile, asked = snapshot.profile_of(job), folded(job.labels)
                for target in repo.targets:
                    found[target].setdefault(asked, []).append(profile)
        return found

    def _fitting(self, placement: Placement) -> list[Profile]:
        """Return the profile of each queued job that fits a placement."""
        queued, offered = self._queued_profiles.get(placement.target, {}), folded(placement.labels)
        return [profile for asked in queued if asked <= offered for profile in queued[asked]]
