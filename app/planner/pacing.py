"""How fast a paced pool may grow, and the memory of who was served when."""

from dataclasses import replace

from app.model.roster import Target
from app.model.units import duration_text
from app.planner.matching import Offer
from app.planner.result import Cause, Wait
from app.planner.snapshot import Memory
from app.planner.timers import Timers
from app.settings import Pool

SWEEP = 60.0


class Pacer:
    def __init__(self, memory: Memory, timers: Timers) -> None:
        self._before = memory
        self._timers = timers
        self._served: dict[Target, float] = {}
        self._grown: dict[tuple[str, Target], float] = {}
        self._swept = False

    def served_at(self, target: Target) -> float:
        return self._served.get(target) or self._before.served_at.get(target, 0.0)

    def delay(self, offer: Offer, target: Target, queued_at: float, queued: int) -> Wait | None:
        """Why it is too soon to add a runner for `queued` jobs, the oldest since `queued_at`."""
        name, pool = offer.name, offer.pool
        prefix, min_queued, cooldown = _times(pool, queued)
        key = (name, target)
        grown_at = self._grown.get(key, self._before.grown_at.get(key))
        if min_queued and not self._timers.passed(queued_at + min_queued):
            detail = f"Pool {name} adds a runner once work has waited {duration_text(min_queued)}."
            step = f"Wait, or lower pools.{name}.{prefix}min_queued."
        elif cooldown and grown_at is not None and not self._timers.passed(grown_at + cooldown):
            detail = f"Pool {name} added a runner here less than {duration_text(cooldown)} ago."
            step = f"Wait, or lower pools.{name}.{prefix}cooldown."
        else:
            return self.sweep_delay(offer, cooldown)
        return Wait(Cause.PACING, detail, step, name)

    def sweep_delay(self, offer: Offer, cooldown: float) -> Wait | None:
        """Persistent pools change by one runner at a time, and plan again in between."""
        if not offer.pool.persistent or self.may_sweep(cooldown):
            return None
        pause = duration_text(min(SWEEP, cooldown))
        detail = f"Persistent pools change by one runner at a time, {pause} apart."
        return Wait(Cause.PACING, detail, "Wait for the next sweep.", offer.name)

    def may_sweep(self, cooldown: float) -> bool:
        swept_at = self._timers.now if self._swept else self._before.swept_at
        due = swept_at is None or self._timers.passed(swept_at + min(SWEEP, cooldown))
        return due and not self._swept

    def note_launch(self, offer: Offer, target: Target) -> None:
        self._served[target] = self._timers.now
        if offer.pool.pacing != "immediate":
            self._grown[offer.name, target] = self._timers.now
        if offer.pool.persistent:
            self.note_sweep()

    def note_sweep(self) -> None:
        self._swept = True

    def memory(self) -> Memory:
        before = self._before
        if not self._served and not self._swept:
            return before
        return replace(
            before,
            served_at={**before.served_at, **self._served},
            grown_at={**before.grown_at, **self._grown},
            swept_at=self._timers.now if self._swept else before.swept_at,
        )


def _times(pool: Pool, queued: int) -> tuple[str, float, float]:
    """The prefix of the settings in force, with their wait and cooldown."""
    if pool.pacing == "immediate":
        return "", 0, 0
    if pool.pacing == "burst" and queued >= pool.burst_min_jobs:
        return "burst_", pool.burst_min_queued, pool.burst_cooldown
    return "", pool.min_queued, pool.cooldown
