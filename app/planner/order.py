"""The order in which jobs get room: by priority, by too long a wait, and by fair turns."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from app.model.directory import Target
from app.model.job import Job
from app.planner.routing.job_groups import JobGroup
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Settings
from app.settings.priorities import priority_of

AGING = 60.0  # A job gains one point of priority each time that it waits this many seconds.


class Turn(NamedTuple):
    """Targets of equal priority are served in the order in which their turns sort."""

    runners: int
    served_at: float
    queued_at: float  # The target's oldest job that has no runner coming was queued then.
    target: Target


class Order:
    def __init__(
        self, snapshot: Snapshot, settings: Settings, timers: Timers, sizes_differ: bool
    ) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._timers = timers
        self._sizes_differ = sizes_differ
        self._levels = sorted({0, *(rule.priority for rule in settings.priorities)})
        self._priorities: dict[JobGroup, list[int]] = {}

    def priority(self, group: JobGroup, covered: int) -> int:
        """Return the highest priority among a group's jobs, skipping the first `covered` jobs.

        GitHub chooses which job of a group gets a runner, so the jobs ahead of an urgent job count
        as equally urgent.
        """
        if len(self._levels) == 1:
            return 0
        if group not in self._priorities:
            from_last = (self._aged(job, group) for job in reversed(group.jobs))
            self._priorities[group] = list(accumulate(from_last, max))[::-1]
        return self._priorities[group][covered]

    def _aged(self, job: Job, group: JobGroup) -> int:
        """Return a job's priority, raised for the time that it has waited.

        The result is rounded down to some rule's priority, so that jobs still tie and take turns.
        """
        snapshot = self._snapshot
        run = snapshot.runs.get(job.run_id)
        given = priority_of(self._settings.priorities, job, group.repo.name, run)
        earned = max(0.0, snapshot.now - snapshot.queued_at(job)) / AGING
        return self._levels[bisect_right(self._levels, given + earned) - 1]

    def overdue(self, covered: Mapping[JobGroup, int]) -> list[JobGroup]:
        """Return the groups that smaller jobs may no longer pass, the longest overdue first."""
        if not self._sizes_differ:
            return []
        due = (
            (self._snapshot.queued_at(group.jobs[count]) + self._overtake_limit(group), group)
            for group, count in covered.items()
        )
        return [group for at, group in sorted(due, key=itemgetter(0)) if self._timers.passed(at)]

    def is_starved(self, group: JobGroup) -> bool:
        """Return whether no runner that fits the group has started or had a job for too long."""
        served = (max(runner.created_at, runner.last_job_at or 0) for runner in group.fitting)
        return self._timers.passed(max(served, default=-math.inf) + self._overtake_limit(group))

    def _overtake_limit(self, group: JobGroup) -> float:
        return self._settings.hosts[group.candidates[0].first_host].overtake_limit


def sizes_differ(snapshot: Snapshot, settings: Settings) -> bool:
    """Return whether jobs can differ in size. If they cannot, no job can pass another."""
    builds = {(host.build.cpus, host.build.memory) for host in settings.hosts.values()}
    pools = {(pool.cpus, pool.memory, pool.gpus) for pool in settings.pools.values()}
    learned = any(profile.memory_bytes for profile in snapshot.profiles.values())
    return learned or len(pools) > 1 or len(builds) > 1
