"""Handing out the room that there is: fairly between targets, and to waiting work first."""

import heapq
from collections import defaultdict, deque

from app.model.roster import Target
from app.model.units import counted
from app.planner.growth import Growth
from app.planner.lanes import Lane
from app.planner.matching import Catalog, Offer
from app.planner.result import Cause, Deficit, Launch, Wait
from app.planner.trust import NOTHING_TO_DO
from app.planner.warm import Floors


class Placer:
    def __init__(self, growth: Growth, autoscale: str) -> None:
        self.launches: list[Launch] = []
        self._growth = growth
        self._vacancies = growth.vacancies
        self._pacer = growth.pacer
        self._autoscale = autoscale

    def share_out(self, lanes: list[Lane]) -> None:
        """The target with the fewest runners goes first, then the one served least recently."""
        queues: dict[Target, deque[Lane]] = defaultdict(deque)
        for lane in lanes:
            if lane.need and lane.offers:
                queues[lane.offers[0].target(lane.repo)].append(lane)
        turns = [self._turn(target, queue) for target, queue in queues.items()]
        heapq.heapify(turns)
        while turns:
            target = heapq.heappop(turns)[-1]
            if self._serve_oldest(queues[target]) and queues[target]:
                heapq.heappush(turns, self._turn(target, queues[target]))

    def _turn(self, target: Target, queue: deque[Lane]) -> tuple[int, float, float, Target]:
        runners = len(self._vacancies.runners_of(target))
        return runners, self._pacer.served_at(target), queue[0].next_job.queued_at, target

    def _serve_oldest(self, queue: deque[Lane]) -> bool:
        """Launch for the first lane that can have a runner, and drop those before it."""
        while queue:
            lane = queue.popleft()
            if self._serve(lane):
                if lane.need:
                    queue.append(lane)  # an organization's repos take turns
                return True
        return False

    def _serve(self, lane: Lane) -> bool:
        blocked = None
        for offer in lane.offers:
            host = self._growth.host_for(lane, offer)
            if isinstance(host, str):
                waiting = counted(len(lane.jobs), "job")
                reason = f"{waiting} queued in {lane.repo.name} for {', '.join(lane.labels)}."
                self._launch(offer, host, offer.target(lane.repo), reason)
                lane.answer(self._launching(offer.name, host))
                return True
            blocked = blocked or host
        lane.blocked = blocked
        return False

    def _launch(self, offer: Offer, host: str, target: Target, reason: str) -> None:
        self.launches.append(Launch(offer.name, host, target, offer.labels_on[host], reason))
        self._vacancies.reserve(offer, host, target)
        self._pacer.note_launch(offer, target)

    def _launching(self, pool: str, host: str) -> Wait:
        if self._autoscale == "live":
            return Wait(Cause.STARTING, f"A runner is starting on {host}.", NOTHING_TO_DO, pool)
        detail = f"A runner would start on {host}, but autoscale is {self._autoscale}."
        return Wait(Cause.NOT_LIVE, detail, "Run `stablehand settings set autoscale live`.", pool)

    def keep_warm(self, floors: Floors, catalog: Catalog) -> list[Deficit]:
        """Bring each floor's runners up with the slots that are left, one each in turn."""
        short, deficits = deque(floors.items()), []
        while short:
            (pool, target), floor = entry = short.popleft()
            offer = catalog.offers[pool]
            missing = floor.runners - self._vacancies.have(offer, target)
            if missing <= 0:
                continue
            host = (
                self._vacancies.target_bar(offer, target)
                or self._pacer.sweep_delay(offer, offer.pool.cooldown)
                or self._vacancies.host_for(offer)
            )
            if isinstance(host, str):
                self._launch(offer, host, target, floor.reason)
                short.append(entry)
            else:
                deficits.append(Deficit(pool, (target,), missing, host))
        return deficits
