"""What puts a group of jobs ahead of fair shares: a priority, or too long a wait for room."""

import math
from bisect import bisect_right
from itertools import accumulate
from operator import itemgetter

from app.model.job import Job
from app.planner.routing.job_groups import JobGroup
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Settings
from app.settings.priorities import priority_of

AGING = 60.0  # of waiting, for each point of priority


class Order:
    def __init__(self, snapshot: Snapshot, settings: Settings, timers: Timers) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._timers = timers
        self._levels = sorted({0, *(rule.priority for rule in settings.priorities)})
        self._priorities: dict[JobGroup, list[int]] = {}
        self._overtake_limits = {name: host.overtake_limit for name, host in settings.hosts.items()}
        # Among jobs that all take the same room, none can pass another.
        self._sizes_differ = _sizes_differ(snapshot, settings)

    def by_priority(self, groups: list[JobGroup]) -> dict[int, list[JobGroup]]:
        if len(self._levels) == 1:
            return {0: groups} if groups else {}
        found: dict[int, list[JobGroup]] = {}
        for group in groups:
            found.setdefault(self.priority(group), []).append(group)
        return found

    def priority(self, group: JobGroup) -> int:
        """GitHub chooses within a group, so the jobs ahead of an urgent one are as urgent."""
        if len(self._levels) == 1:
            return 0
        if group not in self._priorities:
            from_last = (self._aged(job, group) for job in reversed(group.jobs))
            self._priorities[group] = list(accumulate(from_last, max))[::-1]
        return self._priorities[group][len(group.answers)]

    def _aged(self, job: Job, group: JobGroup) -> int:
        """It moves up from one rule's priority to the next, so that equals still share fairly."""
        snapshot = self._snapshot
        run = snapshot.runs.get(job.run_id)
        given = priority_of(self._settings.priorities, job, group.repo.name, run)
        earned = max(0.0, snapshot.now - snapshot.queued_at(job)) / AGING
        return self._levels[bisect_right(self._levels, given + earned) - 1]

    def overdue(self, groups: list[JobGroup]) -> list[JobGroup]:
        """Those that smaller jobs may no longer pass, the longest overdue first."""
        if not self._sizes_differ:
            return []
        skew, limits = self._snapshot.clock_skew, self._overtake_limits
        due_at = [g.next_job.queued_at - skew + limits[g.candidates[0].first_host] for g in groups]
        now = self._timers.now
        self._timers.passed(min((at for at in due_at if at > now), default=now))
        found = [(at, group) for group, at in zip(groups, due_at, strict=True) if at <= now]
        return [group for _, group in sorted(found, key=itemgetter(0))]

    def is_starved(self, group: JobGroup) -> bool:
        """It has had no runner lately, which fair shares allow if its repo has smaller jobs."""
        served = (max(runner.created_at, runner.last_job_at or 0) for runner in group.fitting)
        limit = self._overtake_limits[group.candidates[0].first_host]
        return self._timers.passed(max(served, default=-math.inf) + limit)


def _sizes_differ(snapshot: Snapshot, settings: Settings) -> bool:
    builds = {(host.build.cpus, host.build.memory) for host in settings.hosts.values()}
    pools = {(pool.cpus, pool.memory, pool.gpus) for pool in settings.pools.values()}
    learned = any(profile.memory_bytes for profile in snapshot.profiles.values())
    return learned or len(pools) > 1 or len(builds) > 1
