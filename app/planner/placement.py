"""Handing out the room that there is: to waiting work first, by priority and then fairly."""

import heapq
from collections import defaultdict, deque

from app.model.directory import Target
from app.model.reason import Reason, because
from app.planner.limits.growth import Growth
from app.planner.limits.sizes import Place
from app.planner.minimums import Minimums
from app.planner.order import Order
from app.planner.result import Cause, Deficit, Launch, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import Catalog, PoolCandidate

_OF_HOSTS = (Cause.HOST_LIMIT, Cause.LAUNCH_FAILING)  # one host may fail while another is full


class Placer:
    def __init__(self, growth: Growth, order: Order, autoscale: str) -> None:
        self.launches: list[Launch] = []
        self._growth = growth
        self._limits = growth.limits
        self._pacer = growth.pacer
        self._order = order
        self._overdue: dict[JobGroup, None] = {}
        self._autoscale = autoscale

    def share_out(self, groups: list[JobGroup]) -> None:
        """By priority. Within one, overdue groups are seen to first, and then all share."""
        levels = self._order.by_priority([g for g in groups if g.need and g.candidates])
        while levels:
            level = max(levels)
            waiting = levels.pop(level)
            self._overdue = dict.fromkeys(self._order.overdue(waiting))
            for group in self._overdue:
                if self._find(group) and self._order.is_starved(group):
                    self._serve(group)
            self._share_fairly(waiting, level)
            less_urgent = [group for group in waiting if group.need and not group.blocked]
            for lower, moved in self._order.by_priority(less_urgent).items():
                levels.setdefault(lower, []).extend(moved)

    def _is_due(self, group: JobGroup, level: int) -> bool:
        """A group that has no runner coming is still at the level where it began."""
        return not group.answers or (group.need > 0 and self._order.priority(group) == level)

    def _share_fairly(self, groups: list[JobGroup], level: int) -> None:
        """The target with the fewest runners goes first, then the one served least recently."""
        queues: dict[Target, deque[JobGroup]] = defaultdict(deque)
        for group in groups:
            if not group.blocked and self._is_due(group, level):
                queues[group.target].append(group)
        turns = [self._turn(target, queue) for target, queue in queues.items()]
        heapq.heapify(turns)
        while turns:
            target = heapq.heappop(turns)[-1]
            if self._serve_oldest(queues[target], level) and queues[target]:
                heapq.heappush(turns, self._turn(target, queues[target]))

    def _turn(self, target: Target, queue: deque[JobGroup]) -> tuple[int, float, float, Target]:
        runners = len(self._limits.runners_of(target))
        return runners, self._pacer.served_at(target), queue[0].next_job.queued_at, target

    def _serve_oldest(self, queue: deque[JobGroup], level: int) -> bool:
        """Launch for the first group that can have a runner, and drop those before it."""
        while queue:
            group = queue.popleft()
            if self._serve(group):
                if self._is_due(group, level):
                    queue.append(group)  # an organization's repos take turns
                return True
        return False

    def _serve(self, group: JobGroup) -> bool:
        if found := self._find(group):
            candidate, place = found
            jobs, repo = len(group.jobs), group.repo.name
            reason = because("jobs-queued", jobs=jobs, repo=repo, labels=group.labels)
            self._launch(candidate, place, reason)
            group.answer(self._launching(candidate.name, place.host))
        return found is not None

    def _find(self, group: JobGroup) -> tuple[PoolCandidate, Place] | None:
        """If there is no place, note why on the group, and save room for it if it is overdue."""
        blocked = without_room = None
        for candidate in group.candidates:
            place = self._growth.place_for(group, candidate)
            if isinstance(place, Place):
                return candidate, place
            blocked = blocked or place
            if place.cause in _OF_HOSTS:
                without_room = without_room or candidate
        group.blocked = blocked
        if without_room and not group.withheld and group in self._overdue:
            self._limits.hosts.save_room(without_room, group)
        return None

    def _launch(self, candidate: PoolCandidate, place: Place, reason: Reason) -> None:
        self.launches.append(Launch(candidate.name, place.host, place.target, place.labels, reason))
        self._limits.reserve(candidate, place)
        self._pacer.note_launch(candidate, place.target)

    def _launching(self, pool: str, host: str) -> Wait:
        if self._autoscale == "live":
            return Wait(Cause.STARTING, because("launching", host=host), pool)
        return Wait(Cause.NOT_LIVE, because("not-live", host=host, autoscale=self._autoscale), pool)

    def keep_warm(self, minimums: Minimums, catalog: Catalog) -> list[Deficit]:
        """Bring each minimum's runners up with the slots that are left, one each in turn."""
        short, deficits = deque(minimums.items()), []
        while short:
            (pool, target), minimum = entry = short.popleft()
            candidate = catalog.candidates[pool]
            missing = minimum.runners - self._limits.have(candidate, target)
            if missing <= 0:
                continue
            place = (
                self._limits.target_blocker(candidate, target)
                or self._pacer.sweep_delay(candidate, candidate.pool.cooldown)
                or self._limits.place_for(candidate, target)
            )
            if isinstance(place, Place):
                self._launch(candidate, place, minimum.reason)
                short.append(entry)
            else:
                deficits.append(Deficit(pool, (target,), missing, place))
        return deficits
