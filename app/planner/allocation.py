"""Handing out the room that there is to waiting jobs, by priority and then fairly."""

import heapq
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from app.model.directory import Target
from app.model.reason import because
from app.planner.limits.codes import HostLimit
from app.planner.limits.growth import Commitments, Growth
from app.planner.limits.sizes import Placement
from app.planner.order import Order, Turn
from app.planner.result import Cause, Launch, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate

# This bounds the work of a plan. After so many refusals for lack of room, a pool that has already
# been refused is not tried for the groups further back, which are given its last refusal.
MOST_REFUSALS = 500
_LACK_OF_ROOM = (Cause.HOST_LIMIT, Cause.LAUNCH_FAILING)  # One host may fail while another is full.


@dataclass(frozen=True, slots=True)
class Allocation:
    commitments: Commitments
    # Each of a group's first jobs that has a runner coming has one wait here.
    coming: Mapping[JobGroup, Sequence[Wait]]
    # This says why the rest of a group's jobs have no runner coming.
    blocked: Mapping[JobGroup, Wait] = field(default_factory=dict)
    launches: Sequence[Launch] = ()

    def covered(self, group: JobGroup) -> int:
        return len(self.coming.get(group, ()))

    def missing(self, group: JobGroup) -> int:
        return group.runners_wanted - self.covered(group)


def allocate(
    groups: Sequence[JobGroup], before: Allocation, growth: Growth, order: Order, autoscale: str
) -> Allocation:
    """Return `before`, with a launch added for as many of the groups' jobs as have room."""
    return _Allocator(before, growth, order, autoscale).run(groups)


class _Allocator:
    """Holds the working state of one call of `allocate`."""

    def __init__(self, before: Allocation, growth: Growth, order: Order, autoscale: str) -> None:
        self._growth, self._order, self._autoscale = growth, order, autoscale
        self._so_far = before.commitments
        self._coming = {group: list(waits) for group, waits in before.coming.items()}
        self._blocked = dict(before.blocked)
        self._launches = list(before.launches)
        self._refusals = 0
        self._far_back: dict[PoolCandidate, Wait] = {}

    def run(self, groups: Sequence[JobGroup]) -> Allocation:
        """Serve one priority at a time. Within a priority, overdue groups are seen to first."""
        levels: dict[int, list[JobGroup]] = defaultdict(list)
        unserved = groups
        while True:
            for group in filter(self._wants_a_runner, unserved):
                levels[self._priority(group)].append(group)
            if not levels:
                return Allocation(self._so_far, self._coming, self._blocked, self._launches)
            unserved = levels.pop(level := max(levels))
            for group in self._order.overdue({g: self._covered(g) for g in unserved}):
                found = self._find(group, is_overdue=True)
                if found and self._order.is_starved(group):
                    self._launch(group, *found)
            self._share_fairly(unserved, level)

    def _covered(self, group: JobGroup) -> int:
        return len(self._coming.get(group, ()))

    def _priority(self, group: JobGroup) -> int:
        return self._order.priority(group, self._covered(group))

    def _wants_a_runner(self, group: JobGroup) -> bool:
        is_short = self._covered(group) < group.runners_wanted
        return is_short and bool(group.candidates) and group not in self._blocked

    def _is_due(self, group: JobGroup, level: int) -> bool:
        return self._wants_a_runner(group) and self._priority(group) == level

    def _share_fairly(self, groups: Sequence[JobGroup], level: int) -> None:
        queues: dict[Target, deque[JobGroup]] = defaultdict(deque)
        for group in groups:
            if self._is_due(group, level):
                queues[group.target].append(group)
        turns = [self._turn(queue[0]) for queue in queues.values()]
        heapq.heapify(turns)
        while turns:
            queue = queues[heapq.heappop(turns).target]
            group = queue.popleft()
            if found := self._find(group):
                self._launch(group, *found)
            if self._is_due(group, level):
                queue.append(group)  # The repos of an organization take turns.
            if queue:
                heapq.heappush(turns, self._turn(queue[0]))

    def _turn(self, group: JobGroup) -> Turn:
        target, usage, pacer = group.target, self._so_far.usage, self._so_far.pacer
        queued_at = group.jobs[self._covered(group)].queued_at
        return Turn(len(usage.runners_of(target)), pacer.served_at(target), queued_at, target)

    def _find(
        self, group: JobGroup, is_overdue: bool = False
    ) -> tuple[PoolCandidate, Placement] | None:
        """Find a placement. If there is none, note why, and save room for an overdue group."""
        waits = {}
        for candidate in group.candidates:
            found = self._place(group, candidate)
            if isinstance(found, Placement):
                return candidate, found
            waits[candidate] = found
        ends = [wait.until for wait in waits.values() if wait.until is not None]
        until = min(ends) if len(ends) == len(waits) else None
        self._blocked[group] = waits[group.candidates[0]]._replace(until=until)
        full = next((c for c, wait in waits.items() if wait.cause in _LACK_OF_ROOM), None)
        if full and is_overdue and not group.withheld and self._refusals < MOST_REFUSALS:
            self._so_far = self._growth.save_room(full, group, self._so_far)
        return None

    def _place(self, group: JobGroup, candidate: PoolCandidate) -> Placement | Wait:
        if self._refusals >= MOST_REFUSALS and candidate in self._far_back:
            return self._far_back[candidate]
        found = self._growth.place_for(group, self._covered(group), candidate, self._so_far)
        is_full = isinstance(found, Wait) and found.cause in (Cause.HOST_LIMIT, Cause.POOL_LIMIT)
        if isinstance(found, Wait) and is_full and found.until is None and not candidate.persistent:
            self._refusals += 1
            reason = because(HostLimit.FAR_BACK, parts=(found.reason,))
            self._far_back[candidate] = Wait(found.cause, reason, found.pool)
        return found

    def _launch(self, group: JobGroup, candidate: PoolCandidate, placement: Placement) -> None:
        pool, host, repo = candidate.name, placement.host, group.repo.name
        reason = because("jobs-queued", jobs=len(group.jobs), repo=repo, labels=group.labels)
        self._launches.append(Launch(pool, host, placement.target, placement.labels, reason))
        self._so_far = self._so_far.with_runner(candidate, placement)
        if self._autoscale == "live":
            wait = Wait(Cause.STARTING, because("launching", host=host), pool)
        else:
            reason = because("not-live", host=host, autoscale=self._autoscale)
            wait = Wait(Cause.NOT_LIVE, reason, pool)
        self._coming.setdefault(group, []).append(wait)
