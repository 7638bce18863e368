"""Whether a pool may add a runner, by its own limits, its pace and the room on its hosts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from app.model.directory import Target
from app.model.labels import fits
from app.model.reason import because
from app.model.runner import Runner, State
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.limits.failures import LaunchFailures
from app.planner.limits.gate import Gate
from app.planner.limits.hosts import HostChooser
from app.planner.limits.pacing import Pacer
from app.planner.limits.pools import pool_max, repo_max
from app.planner.limits.saved_room import RunningJobs, SavedRoom
from app.planner.limits.sizes import Placement
from app.planner.limits.usage import FleetUsage
from app.planner.result import Cause, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers


@dataclass(frozen=True, slots=True)
class Commitments:
    """What the fleet's runners take, together with all that a plan has promised so far."""

    usage: FleetUsage
    pacer: Pacer
    saved: SavedRoom = field(default_factory=SavedRoom)

    def with_runner(self, candidate: PoolCandidate, placement: Placement) -> Self:
        """Count a runner that is only planned."""
        spec = RunnerSpec(Lifecycle(candidate.pool.lifecycle), placement.target, placement.labels)
        now = self.usage.now
        runner = Runner("", candidate.name, placement.host, spec, State.REGISTERING, now, now)
        pacer = self.pacer.after_launch(candidate, placement.target)
        return type(self)(self.usage.plus(runner), pacer, self.saved)


class Growth:
    def __init__(
        self,
        snapshot: Snapshot,
        gate: Gate,
        usage: FleetUsage,
        groups: Sequence[JobGroup],
        timers: Timers,
    ) -> None:
        self._snapshot = snapshot
        self._groups = groups
        self._failures = LaunchFailures(snapshot, timers)
        self._hosts = HostChooser(snapshot, gate, self._failures, RunningJobs(usage))

    def place_for(
        self, group: JobGroup, covered: int, candidate: PoolCandidate, so_far: Commitments
    ) -> Placement | Wait:
        """Place a runner for a group's next job, after the `covered` ones that have runners."""
        target, is_first_runner = candidate.target(group.repo), False
        if candidate.persistent:
            standing = [r for r in so_far.usage.runners_of(target) if r.is_standing]
            if wait := self._sized_out(group, candidate, standing):
                return wait
            is_first_runner = not standing
        queued = self._queued[candidate.name, target] if candidate.pool.pacing == "burst" else 0
        queued_at = self._snapshot.queued_at(group.jobs[covered])
        delay = so_far.pacer.delay(candidate, target, queued_at, queued)
        return self.place(candidate, target, so_far, delay, group, is_first_runner)

    def place(
        self,
        candidate: PoolCandidate,
        target: Target,
        so_far: Commitments,
        delay: Wait | None = None,
        group: JobGroup | None = None,
        waive_headroom: bool = False,
    ) -> Placement | Wait:
        """Place a runner, or name every limit that binds. `delay` is what the pool's pace asks."""
        name, usage = candidate.name, so_far.usage
        of_repo, of_pool = repo_max(candidate, target, usage), pool_max(candidate, usage)
        if not of_repo and (wait := self._failures.on_github(name, target, usage) or delay):
            return wait
        found = self._hosts.choose(candidate, target, group, usage, so_far.saved, waive_headroom)
        if not (of_repo or of_pool):
            return found
        of_hosts = isinstance(found, Wait) and found.cause is Cause.HOST_LIMIT and found.reason
        parts = tuple(reason for reason in (of_repo, of_pool, of_hosts) if reason)
        reason = because("every-limit", parts=parts) if len(parts) > 1 else parts[0]
        return Wait(Cause.POOL_LIMIT, reason, name, math.inf if of_repo else None)

    def save_room(
        self, candidate: PoolCandidate, group: JobGroup, so_far: Commitments
    ) -> Commitments:
        saved = self._hosts.save_room(candidate, group, so_far.usage, so_far.saved)
        return replace(so_far, saved=saved)

    @cached_property
    def _queued(self) -> Counter[tuple[str, Target]]:
        queued: Counter[tuple[str, Target]] = Counter()
        for group in self._groups:
            for each in group.candidates if group.queued and not group.withheld else ():
                queued[each.name, each.target(group.repo)] += len(group.jobs)
        return queued

    def _sized_out(
        self, group: JobGroup, candidate: PoolCandidate, standing: list[Runner]
    ) -> Wait | None:
        """A persistent pool grows to the usual demand, not to that of one large matrix."""
        name = candidate.name
        if not standing and not candidate.pool.provision_unserved:
            return Wait(Cause.UNSERVED, because("no-first-runner", pool=name), name, math.inf)
        want = self._snapshot.wants.get((name, group.repo.id))
        have = sum(fits(group.labels, runner.labels) for runner in standing)
        if want is None or candidate.org or have < max(want, 1):
            return None
        return Wait(Cause.POOL_LIMIT, because("sized-out", runners=have, want=want), name, math.inf)
