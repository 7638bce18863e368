"""Whether a pool may add a runner for waiting jobs: first runners, sizing, limits and pace."""

from collections import Counter

from app.model.directory import Target
from app.model.labels import fits
from app.model.reason import because
from app.model.runner import Runner
from app.planner.limits.pacing import Pacer
from app.planner.limits.pools import PoolLimits
from app.planner.limits.sizes import Place
from app.planner.result import Cause, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot


class Growth:
    def __init__(
        self, snapshot: Snapshot, limits: PoolLimits, pacer: Pacer, groups: list[JobGroup]
    ) -> None:
        self.limits = limits
        self.pacer = pacer
        self._snapshot = snapshot
        self._groups = groups
        self._queued: Counter[tuple[str, Target]] | None = None

    def place_for(self, group: JobGroup, candidate: PoolCandidate) -> Place | Wait:
        if candidate.is_eager and not self._snapshot.backoffs:  # most of a long queue
            full = self.limits.hosts.full.get(candidate)
            return full or self.limits.place_for(candidate, candidate.target(group.repo), group)
        target = candidate.target(group.repo)
        blocker, is_first_runner = None, False
        if candidate.persistent:
            standing = [r for r in self.limits.runners_of(target) if r.is_standing]
            blocker, is_first_runner = self._sized_out(group, candidate, standing), not standing
        return (
            blocker
            or self.limits.target_blocker(candidate, target)
            or self._delay(group, candidate, target)
            or self.limits.place_for(candidate, target, group, waive_headroom=is_first_runner)
        )

    def _delay(self, group: JobGroup, candidate: PoolCandidate, target: Target) -> Wait | None:
        pool = candidate.pool
        if pool.pacing == "immediate" and not pool.persistent:
            return None
        queued = self._queued_for(candidate, target) if pool.pacing == "burst" else 0
        return self.pacer.delay(candidate, target, self._snapshot.queued_at(group.next_job), queued)

    def _queued_for(self, candidate: PoolCandidate, target: Target) -> int:
        if self._queued is None:
            self._queued = Counter()
            for group in self._groups:
                for each in group.candidates if group.queued and not group.withheld else ():
                    self._queued[each.name, each.target(group.repo)] += len(group.jobs)
        return self._queued[candidate.name, target]

    def _sized_out(
        self, group: JobGroup, candidate: PoolCandidate, standing: list[Runner]
    ) -> Wait | None:
        """A persistent pool grows to the usual demand, not to that of one large matrix."""
        name = candidate.name
        if not standing and not candidate.pool.provision_unserved:
            return Wait(Cause.UNSERVED, because("no-first-runner", pool=name), name)
        want = self._snapshot.wants.get((name, group.repo.id))
        have = sum(fits(group.labels, runner.labels) for runner in standing)
        if want is None or candidate.org or have < max(want, 1):
            return None
        return Wait(Cause.POOL_LIMIT, because("sized-out", runners=have, want=want), name)
