"""Limits how fast a paced pool grows, and remembers when each target last got a runner."""

from dataclasses import dataclass, replace
from typing import Self

from app.model.directory import Target
from app.model.reason import because
from app.model.runner import State
from app.planner.result import Cause, Wait
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import PlannerState, Snapshot
from app.planner.timers import Timers
from app.settings import Pool

SWEEP = 60.0


@dataclass(frozen=True, slots=True)
class Pacer:
    # This is the last plan's state. The fields below hold this plan's additions.
    before: PlannerState
    timers: Timers
    served: frozenset[Target] = frozenset()
    grown: frozenset[tuple[str, Target]] = frozenset()
    has_swept: bool = False

    @classmethod
    def of(cls, snapshot: Snapshot, timers: Timers) -> Self:
        return cls(_without_failed_launches(snapshot), timers)

    def served_at(self, target: Target) -> float:
        return self.timers.now if target in self.served else self.before.served_at.get(target, 0.0)

    def delay(
        self, candidate: PoolCandidate, target: Target, queued_at: float, queued: int
    ) -> Wait | None:
        """Say why it is too soon to add a runner, or return None if it is not.

        `queued` jobs are waiting, and the oldest of them was queued at `queued_at`.
        """
        name, key = candidate.name, (candidate.name, target)
        prefix, min_queued, cooldown = _times(candidate.pool, queued)
        grown_at = self.timers.now if key in self.grown else self.before.grown_at.get(key)
        if min_queued and not self.timers.passed(until := queued_at + min_queued):
            reason = because("min-queued", pool=name, prefix=prefix, seconds=min_queued)
        elif (
            cooldown
            and grown_at is not None
            and not self.timers.passed(until := grown_at + cooldown)
        ):
            reason = because("cooldown", pool=name, prefix=prefix, seconds=cooldown)
        else:
            return self.sweep_delay(candidate, cooldown)
        return Wait(Cause.PACING, reason, name, until)

    def sweep_delay(self, candidate: PoolCandidate, cooldown: float) -> Wait | None:
        """Persistent pools change by one runner at a time, with a new plan in between."""
        if not candidate.persistent or self.may_sweep(cooldown):
            return None
        return Wait(Cause.PACING, because("sweep", seconds=min(SWEEP, cooldown)), candidate.name)

    def may_sweep(self, cooldown: float) -> bool:
        swept_at = self.timers.now if self.has_swept else self.before.swept_at
        is_due = swept_at is None or self.timers.passed(swept_at + min(SWEEP, cooldown))
        return is_due and not self.has_swept

    def after_launch(self, candidate: PoolCandidate, target: Target) -> Self:
        grown = set() if candidate.pool.pacing == "immediate" else {(candidate.name, target)}
        has_swept = self.has_swept or candidate.persistent
        served = self.served if target in self.served else self.served | {target}
        return type(self)(self.before, self.timers, served, self.grown | grown, has_swept)

    def after_sweep(self) -> Self:
        return replace(self, has_swept=True)

    def state(self) -> PlannerState:
        before, now = self.before, self.timers.now
        if not self.served and not self.has_swept:
            return before
        return replace(
            before,
            served_at={**before.served_at, **dict.fromkeys(self.served, now)},
            grown_at={**before.grown_at, **dict.fromkeys(self.grown, now)},
            swept_at=now if self.has_swept else before.swept_at,
        )


def _without_failed_launches(snapshot: Snapshot) -> PlannerState:
    """Cancel the cooldown of each launch whose runner is gone without ever having had a job."""
    state = snapshot.state
    gone = (r for r in snapshot.runners if r.state is State.GONE and r.last_job_at is None)
    if not (failed := {((runner.pool, runner.target), runner.created_at) for runner in gone}):
        return state
    return replace(
        state, grown_at=dict(item for item in state.grown_at.items() if item not in failed)
    )


def _times(pool: Pool, queued: int) -> tuple[str, float, float]:
    """Return the prefix of the pacing settings in force, with their wait and their cooldown."""
    if pool.pacing == "immediate":
        return "", 0, 0
    if pool.pacing == "burst" and queued >= pool.burst_min_jobs:
        return "burst_", pool.burst_min_queued, pool.burst_cooldown
    return "", pool.min_queued, pool.cooldown
