"""A replay's waiting jobs, and the window of them that the next plan is shown.

A plan's cost must not grow with the backlog. So a plan sees only the targets that come first in
each order that the planner uses, and only the oldest and the largest jobs of those targets.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from app.model.directory import Target
from app.model.job import Job
from app.model.labels import Labels, fits
from app.model.runner import Runner
from app.model.size import Profile
from app.planner.order import Turn
from app.planner.result import Plan

K = TypeVar("K", bound=Hashable)


class _Ranking(Generic[K]):
    """Keys in the order of their ranks, with the lowest first."""

    def __init__(self) -> None:
        self._entries: dict[K, tuple[Any, K]] = {}
        self._order: list[tuple[Any, K]] = []

    def __len__(self) -> int:
        return len(self._order)

    def put(self, key: K, rank: Any) -> None:
        self.discard(key)
        self._entries[key] = (rank, key)
        insort(self._order, (rank, key))

    def discard(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            del self._order[bisect_left(self._order, entry)]

    def first(self, count: int) -> list[K]:
        return [key for _, key in self._order[:count]]


class Lane(NamedTuple):
    """Jobs in one lane differ, for the planner, only in their target, their age and their size."""

    labels: Labels
    pools: tuple[str, ...]  # These pools would start a runner for the jobs. The best is first.
    priority: int
    is_sized: bool


class QueuedJob(NamedTuple):
    job: Job
    profile: Profile
    lane: Lane
    target: Target  # This is the job's repo, or its organization if all its pools serve that.
    reach: tuple[Target, ...]  # Runners that are registered at any of these can take the job.

    def fits(self, runner: Runner) -> bool:
        """An organization's runner is in a group that holds only the repos that its pool serves."""
        is_allowed = runner.target.scope == "repo" or runner.pool in (None, *self.lane.pools)
        return is_allowed and runner.target in self.reach and fits(self.job.labels, runner.labels)


class _Queue:
    """The ids of one target's jobs in one lane."""

    def __init__(self) -> None:
        self.oldest, self.most_memory, self.most_cpus = (_Ranking[int]() for _ in range(3))

    def add(self, queued: QueuedJob) -> None:
        job, profile = queued.job, queued.profile
        self.oldest.put(job.id, job.queued_at)
        if queued.lane.is_sized:
            self.most_memory.put(job.id, -(profile.memory_bytes or 0))
            self.most_cpus.put(job.id, -(profile.cpus or 0))

    def remove(self, job_id: int) -> None:
        for ranking in (self.oldest, self.most_memory, self.most_cpus):
            ranking.discard(job_id)

    def first(self, count: int) -> list[int]:
        """A runner is charged for the largest job that it could get, however far back that is."""
        return (
            self.oldest.first(count) + self.most_memory.first(count) + self.most_cpus.first(count)
        )


class Backlog:
    def __init__(self, turn_of: Callable[[Target, float], Turn]) -> None:
        """`turn_of` is given a target, and the time at which its oldest job was queued."""
        self.jobs: dict[int, QueuedJob] = {}
        self._turn_of = turn_of
        # A job is in a queue of each target whose runners can take it.
        self._queues: dict[Target, dict[Lane, _Queue]] = defaultdict(dict)
        self._orders: dict[Lane, list[_Ranking[Target]]] = defaultdict(
            lambda: [_Ranking() for _ in range(4)]
        )
        self._set_aside: dict[Target, set[Lane]] = defaultdict(set)

    def add(self, queued: QueuedJob) -> int:
        """Return how many jobs are ahead of this job in its queue."""
        self.jobs[queued.job.id] = queued
        for target in queued.reach:
            if queued.lane not in self._queues[target]:
                self._queues[target][queued.lane] = _Queue()
            self._queues[target][queued.lane].add(queued)
        self.line_up(queued.target)
        return len(self._queues[queued.target][queued.lane].oldest) - 1

    def take_for(self, runner: Runner) -> QueuedJob | None:
        """Remove and return the oldest job that fits a runner, as GitHub would."""
        heads = (self._head(queue.oldest) for queue in self._queues[runner.target].values())
        fitting = (head for head in heads if head.fits(runner))
        taken = min(fitting, key=lambda each: (each.job.queued_at, each.job.id), default=None)
        if taken:
            self._remove(taken)
        return taken

    def _remove(self, queued: QueuedJob) -> None:
        del self.jobs[queued.job.id]
        for target in queued.reach:
            queue = self._queues[target][queued.lane]
            queue.remove(queued.job.id)
            if not queue.oldest:
                del self._queues[target][queued.lane]
        self._leave_orders(queued.target, queued.lane)
        self.line_up(queued.target)

    def _head(self, ranking: _Ranking[int]) -> QueuedJob:
        return self.jobs[ranking.first(1)[0]]

    def line_up(self, target: Target) -> None:
        """Rank a target anew, when its jobs or its runners change or its wait is over."""
        self._set_aside.pop(target, None)
        queues = self._queues[target]
        heads = {lane: self._head(queue.oldest) for lane, queue in queues.items()}
        own = {lane: head.job.queued_at for lane, head in heads.items() if head.target == target}
        turn = self._turn_of(target, min(own.values(), default=math.inf))
        for lane, queued_at in own.items():
            by_turn, by_age, by_memory, by_cpus = self._orders[lane]
            by_turn.put(target, turn)
            by_age.put(target, queued_at)  # Waiting raises a priority, and has room saved.
            if lane.is_sized:  # Small jobs can fit where the jobs of targets ahead of them do not.
                queue = queues[lane]
                by_memory.put(target, self._head(queue.most_memory).profile.memory_bytes or 0)
                by_cpus.put(target, self._head(queue.most_cpus).profile.cpus or 0)

    def _leave_orders(self, target: Target, lane: Lane) -> None:
        for order in self._orders[lane]:
            order.discard(target)

    def window(self, width: int, extra: int, jobless: Mapping[Target, int]) -> list[Job]:
        """Return enough jobs for `width` launches, and for each target's `jobless` runners."""
        orders = (order for orders in self._orders.values() for order in orders)
        ids = set()
        for target in {*jobless, *(target for order in orders for target in order.first(width))}:
            for queue in self._queues[target].values():
                ids.update(queue.first(width + extra + jobless.get(target, 0)))
        return [self.jobs[id].job for id in sorted(ids)]

    def set_aside(self, plan: Plan) -> Iterator[tuple[Target, float]]:
        """Take the queues that cannot use their turn out of the window, and yield until when."""
        served = {launch.target for launch in plan.launches}
        for id, wait in plan.waits.items():
            queued = self.jobs[id]
            is_news = queued.lane not in self._set_aside[queued.target]
            if wait.until is not None and is_news and served.isdisjoint(queued.reach):
                self._set_aside[queued.target].add(queued.lane)
                self._leave_orders(queued.target, queued.lane)
                yield queued.target, wait.until

    def by_repo_and_lane(self) -> Iterable[list[Job]]:
        alike: dict[tuple[int, Lane], list[Job]] = defaultdict(list)
        for queued in self.jobs.values():
            alike[queued.job.repo_id, queued.lane].append(queued.job)
        return alike.values()
