"""Whether a pool may add a runner for waiting jobs: first runners, sizing, limits and pace."""

from collections import Counter

from app.model.labels import fits
from app.model.roster import Target
from app.model.runner import Runner
from app.model.units import counted
from app.planner.lanes import Lane
from app.planner.matching import Offer
from app.planner.pacing import Pacer
from app.planner.result import Cause, Wait
from app.planner.snapshot import Snapshot
from app.planner.vacancy import Vacancies


class Growth:
    def __init__(
        self, snapshot: Snapshot, vacancies: Vacancies, pacer: Pacer, lanes: list[Lane]
    ) -> None:
        self.vacancies = vacancies
        self.pacer = pacer
        self._snapshot = snapshot
        self._lanes = lanes
        self._queued: Counter[tuple[str, Target]] | None = None

    def host_for(self, lane: Lane, offer: Offer) -> str | Wait:
        if not offer.pool.persistent:
            return self.bar(lane, offer) or self.vacancies.host_for(offer)
        standing = [r for r in self.vacancies.runners_of(offer.target(lane.repo)) if r.is_standing]
        if not standing and not offer.pool.provision_unserved:
            detail = f"It has no runner, and pool {offer.name} gives none unless asked."
            step = f"Run `stablehand runners add`, or set pools.{offer.name}.provision_unserved."
            return Wait(Cause.UNSERVED, detail, step, offer.name)
        bar = self._sized_out(lane, offer, standing) or self.bar(lane, offer)
        return bar or self.vacancies.host_for(offer, waive_headroom=not standing)

    def bar(self, lane: Lane, offer: Offer) -> Wait | None:
        """Why the lane's target gets no runner now, whatever room the hosts have."""
        pool = offer.pool
        paced = pool.pacing != "immediate" or pool.lifecycle == "persistent"
        if not (paced or pool.max_per_repo or self._snapshot.backoffs):
            return None
        target = offer.target(lane.repo)
        bar = self.vacancies.target_bar(offer, target)
        if bar or not paced:
            return bar
        queued = self._queued_for(offer, target) if pool.pacing == "burst" else 0
        return self.pacer.delay(offer, target, self._snapshot.queued_at(lane.next_job), queued)

    def _queued_for(self, offer: Offer, target: Target) -> int:
        if self._queued is None:
            self._queued = Counter()
            for lane in self._lanes:
                for each in lane.offers if lane.queued and not lane.held else ():
                    self._queued[each.name, each.target(lane.repo)] += len(lane.jobs)
        return self._queued[offer.name, target]

    def _sized_out(self, lane: Lane, offer: Offer, standing: list[Runner]) -> Wait | None:
        """A persistent pool grows to the usual demand, not to that of one large matrix."""
        want = self._snapshot.wants.get((offer.name, lane.repo.id))
        have = sum(fits(lane.labels, runner.labels) for runner in standing)
        if want is None or offer.org or have < max(want, 1):
            return None
        detail = f"It has {counted(have, 'fitting runner')}, and its history calls for {want}."
        return Wait(Cause.POOL_LIMIT, detail, "Wait, or run `stablehand runners add`.", offer.name)
