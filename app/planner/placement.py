"""Handing out the room that there is: fairly between targets, and to waiting work first."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence

from app.model.labels import fits
from app.model.roster import Target
from app.model.runner import Kind, Runner, State
from app.model.units import counted
from app.planner.gate import Room
from app.planner.lanes import Lane
from app.planner.matching import Offer
from app.planner.pacing import Pacer
from app.planner.result import Cause, Deficit, Launch, Retire, Wait
from app.planner.snapshot import Snapshot
from app.planner.supply import Supply
from app.planner.timers import Timers
from app.planner.trust import NOTHING_TO_DO, Router
from app.planner.vacancy import Vacancies
from app.planner.warm import Floors
from app.settings import Settings

GIVE_WAY_AFTER = 10.0  # of idling, so that a job already on its way to a runner can arrive


class Placer:
    def __init__(
        self, snapshot: Snapshot, settings: Settings, room: Room, supply: Supply, timers: Timers
    ) -> None:
        self.launches: list[Launch] = []
        self.warm_deficits: list[Deficit] = []
        self.pacer = Pacer(snapshot.memory, timers)
        self._snapshot = snapshot
        self._settings = settings
        self._supply = supply
        self._timers = timers
        self._vacancies = Vacancies(snapshot, room, timers)
        self._queued: Counter[tuple[str, Target]] = Counter()  # for burst pacing

    def share_out(self, lanes: list[Lane]) -> None:
        """The target with the fewest runners goes first, then the one served least recently."""
        queues: dict[Target, deque[Lane]] = defaultdict(deque)
        for lane in lanes:
            if lane.need and lane.offers:
                queues[lane.offers[0].target(lane.repo)].append(lane)
        self._count_for_bursts(lanes)
        turns = [self._turn(target, queue) for target, queue in queues.items()]
        heapq.heapify(turns)
        while turns:
            target = heapq.heappop(turns)[-1]
            if self._serve_oldest(queues[target]) and queues[target]:
                heapq.heappush(turns, self._turn(target, queues[target]))

    def _count_for_bursts(self, lanes: list[Lane]) -> None:
        if any(pool.pacing == "burst" for pool in self._settings.pools.values()):
            for lane in lanes:
                for offer in lane.offers if lane.queued else ():
                    self._queued[offer.name, offer.target(lane.repo)] += len(lane.jobs)

    def _turn(self, target: Target, queue: deque[Lane]) -> tuple[int, float, float, Target]:
        runners = len(self._vacancies.runners_of(target))
        return runners, self.pacer.served_at(target), queue[0].next_job.queued_at, target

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
            host = self._find_host(lane, offer)
            if isinstance(host, str):
                waiting = counted(len(lane.jobs), "job")
                reason = f"{waiting} queued in {lane.repo.name} for {', '.join(lane.labels)}."
                self._launch(offer, host, offer.target(lane.repo), reason)
                lane.answer(self._launching(offer.name, host))
                return True
            blocked = blocked or host
        lane.blocked = blocked
        return False

    def _find_host(self, lane: Lane, offer: Offer) -> str | Wait:
        if not offer.pool.persistent:
            return self._growth_bar(lane, offer) or self._vacancies.host_for(offer)
        runners = self._vacancies.runners_of(offer.target(lane.repo))
        first = all(runner.state is State.UNREGISTERED for runner in runners)
        if first and not offer.pool.provision_unserved:
            detail = f"It has no runner, and pool {offer.name} does not give a repo its first."
            step = f"Run `stablehand runners add`, or set pools.{offer.name}.provision_unserved."
            return Wait(Cause.UNSERVED, detail, step, offer.name)
        bar = self._sized_out(lane, offer) or self._growth_bar(lane, offer)
        return bar or self._vacancies.host_for(offer, waive_headroom=first)

    def _growth_bar(self, lane: Lane, offer: Offer) -> Wait | None:
        pool = offer.pool
        paced = pool.pacing != "immediate" or pool.lifecycle == "persistent"
        if not (paced or pool.max_per_repo or self._snapshot.backoffs):
            return None
        target = offer.target(lane.repo)
        bar = self._vacancies.target_bar(offer, target)
        if bar or not paced:
            return bar
        queued_at = self._snapshot.queued_at(lane.next_job)
        return self.pacer.delay(offer, target, queued_at, self._queued[offer.name, target])

    def _sized_out(self, lane: Lane, offer: Offer) -> Wait | None:
        """A persistent pool grows to the usual demand, not to that of one large matrix."""
        name = offer.name
        want = self._snapshot.wants.get((name, lane.repo.id))
        have = sum(
            fits(lane.labels, runner.labels) and runner.state is not State.UNREGISTERED
            for runner in self._vacancies.runners_of(offer.target(lane.repo))
        )
        if want is None or offer.org or have < max(want, 1):
            return None
        detail = f"It has {counted(have, 'fitting runner')}, and its history calls for {want}."
        return Wait(Cause.POOL_LIMIT, detail, "Wait, or run `stablehand runners add`.", name)

    def _launch(self, offer: Offer, host: str, target: Target, reason: str) -> None:
        self.launches.append(Launch(offer.name, host, target, offer.labels_on[host], reason))
        self._vacancies.add(self._planned(offer, host, target))
        self.pacer.note_launch(offer, target)

    def _planned(self, offer: Offer, host: str, target: Target) -> Runner:
        kind, labels, now = Kind(offer.pool.lifecycle), offer.labels_on[host], self._snapshot.now
        return Runner("", kind, offer.name, host, target, labels, State.REGISTERING, now, now)

    def _launching(self, pool: str, host: str) -> Wait:
        mode = self._settings.autoscale
        if mode == "live":
            return Wait(Cause.STARTING, f"A runner is starting on {host}.", NOTHING_TO_DO, pool)
        detail = f"A runner would start on {host}, but autoscale is {mode}."
        return Wait(Cause.NOT_LIVE, detail, "Run `stablehand settings set autoscale live`.", pool)

    def make_way(
        self, lanes: list[Lane], covering: Mapping[str, Lane], retiring: Sequence[Retire]
    ) -> list[Retire]:
        """Retire idle runners whose slots are all that waiting work lacks."""
        waiting = [lane for lane in lanes if lane.blocked and not lane.held]
        if not waiting or self._settings.autoscale != "live":
            return []
        going = [retire.runner for retire in retiring]
        going += [r for r in self._snapshot.runners if r.state is State.RETIRING]
        spare = [r for r in going if r.kind is Kind.EPHEMERAL]
        spare += [r for r in self._spare_runners(covering) if r not in going]
        retirements = []
        hopeless: set[Offer] = set()
        for lane in waiting:
            for _ in range(lane.need if spare else 0):
                runner = self._swap(lane, spare, hopeless)
                if runner is None:
                    break
                if runner not in going:
                    retirements.append(Retire(runner, f"Its slot is needed by {lane.repo.name}."))
        return retirements

    def _spare_runners(self, covering: Mapping[str, Lane]) -> list[Runner]:
        spare = [
            runner
            for key, runner in self._supply.ready.items()
            if runner.kind is Kind.EPHEMERAL
            and runner.state is State.IDLE
            and (key not in covering or covering[key].held)
            and self._timers.passed(runner.state_since + GIVE_WAY_AFTER)
        ]
        return sorted(spare, key=lambda runner: runner.state_since)

    def _swap(self, lane: Lane, spare: list[Runner], hopeless: set[Offer]) -> Runner | None:
        """Take from `spare` a runner without which `lane` would get one, and reserve its slot."""
        for offer in lane.offers:
            if offer in hopeless or offer.pool.persistent or self._growth_bar(lane, offer):
                continue
            for runner in spare:
                self._vacancies.remove(runner)
                host = self._vacancies.host_for(offer)
                if isinstance(host, str):
                    self._vacancies.add(self._planned(offer, host, offer.target(lane.repo)))
                    spare.remove(runner)
                    return runner
                self._vacancies.add(runner)
            hopeless.add(offer)
        return None

    def keep_warm(self, floors: Floors, router: Router) -> None:
        """Bring each floor's runners up with the slots that are left, one each in turn."""
        short = deque(floors.items())
        while short:
            (pool, target), floor = entry = short.popleft()
            offer = router.catalog.offers[pool]
            missing = floor.runners - self._vacancies.have(offer, target)
            if missing <= 0:
                continue
            host = (
                self._vacancies.target_bar(offer, target)
                or self.pacer.sweep_delay(offer, offer.pool.cooldown)
                or self._vacancies.host_for(offer)
            )
            if isinstance(host, str):
                self._launch(offer, host, target, floor.reason)
                short.append(entry)
            else:
                self.warm_deficits.append(Deficit(pool, (target,), missing, host))
