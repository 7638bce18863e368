"""How fast a paced pool may grow, and the memory of who was served when."""

from dataclasses import replace

from app.model.directory import Target
from app.model.reason import because
from app.model.runner import State
from app.planner.result import Cause, Wait
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import PlannerState, Snapshot
from app.planner.timers import Timers
from app.settings import Pool

SWEEP = 60.0


class Pacer:
    def __init__(self, snapshot: Snapshot, timers: Timers) -> None:
        self.before = _without_failed_launches(snapshot)
        self._timers = timers
        self._served: dict[Target, float] = {}
        self._grown: dict[tuple[str, Target], float] = {}
        self._swept = False

    def served_at(self, target: Target) -> float:
        return self._served.get(target) or self.before.served_at.get(target, 0.0)

    def delay(
        self, candidate: PoolCandidate, target: Target, queued_at: float, queued: int
    ) -> Wait | None:
        """Why it is too soon to add a runner for `queued` jobs, the oldest since `queued_at`."""
        name, pool = candidate.name, candidate.pool
        prefix, min_queued, cooldown = _times(pool, queued)
        key = (name, target)
        grown_at = self._grown.get(key, self.before.grown_at.get(key))
        if min_queued and not self._timers.passed(queued_at + min_queued):
            reason = because("min-queued", pool=name, prefix=prefix, seconds=min_queued)
        elif cooldown and grown_at is not None and not self._timers.passed(grown_at + cooldown):
            reason = because("cooldown", pool=name, prefix=prefix, seconds=cooldown)
        else:
            return self.sweep_delay(candidate, cooldown)
        return Wait(Cause.PACING, reason, name)

    def sweep_delay(self, candidate: PoolCandidate, cooldown: float) -> Wait | None:
        """Persistent pools change by one runner at a time, and plan again in between."""
        if not candidate.persistent or self.may_sweep(cooldown):
            return None
        return Wait(Cause.PACING, because("sweep", seconds=min(SWEEP, cooldown)), candidate.name)

    def may_sweep(self, cooldown: float) -> bool:
        swept_at = self._timers.now if self._swept else self.before.swept_at
        due = swept_at is None or self._timers.passed(swept_at + min(SWEEP, cooldown))
        return due and not self._swept

    def note_launch(self, candidate: PoolCandidate, target: Target) -> None:
        self._served[target] = self._timers.now
        if candidate.pool.pacing != "immediate":
            self._grown[candidate.name, target] = self._timers.now
        if candidate.persistent:
            self.note_sweep()

    def note_sweep(self) -> None:
        self._swept = True

    def state(self) -> PlannerState:
        before = self.before
        if not self._served and not self._swept:
            return before
        return replace(
            before,
            served_at={**before.served_at, **self._served},
            grown_at={**before.grown_at, **self._grown},
            swept_at=self._timers.now if self._swept else before.swept_at,
        )


def _without_failed_launches(snapshot: Snapshot) -> PlannerState:
    """A runner that is gone without ever having had a job starts no cooldown."""
    state = snapshot.state
    if not state.grown_at:
        return state
    gone = (r for r in snapshot.runners if r.state is State.GONE and r.last_job_at is None)
    failed = {((runner.pool, runner.target), runner.created_at) for runner in gone}
    if not failed:
        return state
    return replace(
        state, grown_at=dict(item for item in state.grown_at.items() if item not in failed)
    )


def _times(pool: Pool, queued: int) -> tuple[str, float, float]:
    """The prefix of the settings in force, with their wait and cooldown."""
    if pool.pacing == "immediate":
        return "", 0, 0
    if pool.pacing == "burst" and queued >= pool.burst_min_jobs:
        return "burst_", pool.burst_min_queued, pool.burst_cooldown
    return "", pool.min_queued, pool.cooldown
