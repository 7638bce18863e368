"""Noticing jobs that read `queued` while GitHub holds them back, as `max-parallel` does.

The evidence, an idle runner beside them, goes when the surplus runners do, so it is remembered.
"""

from dataclasses import replace

from app.model.job import Status
from app.model.labels import Labels
from app.model.runner import State
from app.planner.lanes import Lane
from app.planner.snapshot import Hold, Snapshot
from app.planner.supply import Supply
from app.planner.timers import Timers

HELD_AFTER = 90.0
SETTLED_AFTER = 5.0  # every runner is idle for a moment before its job arrives
RETRY_AFTER = 300.0

Holds = dict[tuple[int, Labels], Hold]
_NO_HOLD = Hold(None, None)


def split_held(
    lanes: list[Lane], snapshot: Snapshot, supply: Supply, timers: Timers
) -> tuple[list[Lane], Holds]:
    """Move held jobs to lanes of their own, and return the evidence to remember."""
    earlier = snapshot.memory.holds
    watched = [n for n in lanes if n.need and (n.fitting or (earlier and _key(n) in earlier))]
    beside_idle = _beside_idle_runners(watched, supply, timers)
    holds: Holds = {}
    held_lanes = []
    running = _running(snapshot) if earlier else set()
    for lane in watched:
        key = _key(lane)
        if key not in beside_idle and key not in earlier:
            continue
        hold = _updated(earlier.get(key, _NO_HOLD), key in beside_idle, timers)
        held = _held_jobs(
            lane, hold, snapshot, retry=key not in running and _is_stale(hold, timers)
        )
        if key in beside_idle or held.stop:
            holds[key] = hold
        if jobs := lane.jobs[held]:
            held_lanes.append(replace(lane, jobs=jobs, need=1, held=True))
            del lane.jobs[held]
            lane.need = len(lane.jobs)
    return ([lane for lane in lanes if lane.jobs] + held_lanes if held_lanes else lanes), holds


def _key(lane: Lane) -> tuple[int, Labels]:
    return lane.repo.id, lane.labels


def _beside_idle_runners(
    lanes: list[Lane], supply: Supply, timers: Timers
) -> set[tuple[int, Labels]]:
    answers: dict[object, bool] = {}  # an organization's lanes share their runners
    for lane in lanes:
        if lane.reach not in answers:
            idle = (runner for runner in lane.candidates(supply) if runner.state is State.IDLE)
            answers[lane.reach] = any(timers.passed(r.state_since + SETTLED_AFTER) for r in idle)
    return {_key(lane) for lane in lanes if answers[lane.reach]}


def _updated(hold: Hold, beside_idle: bool, timers: Timers) -> Hold:
    """One runner need not do all the idling: under `max-parallel` they take turns."""
    if not beside_idle:
        return Hold(None, hold.seen_at)
    idle_since = timers.now - SETTLED_AFTER if hold.idle_since is None else hold.idle_since
    return Hold(idle_since, timers.now if timers.passed(idle_since + HELD_AFTER) else hold.seen_at)


def _running(snapshot: Snapshot) -> set[tuple[int, Labels]]:
    return {(job.repo_id, job.labels) for job in snapshot.jobs if job.status is Status.IN_PROGRESS}


def _is_stale(hold: Hold, timers: Timers) -> bool:
    return hold.seen_at is not None and timers.passed(hold.seen_at + RETRY_AFTER)


def _held_jobs(lane: Lane, hold: Hold, snapshot: Snapshot, *, retry: bool) -> slice:
    """Held jobs get only left-over slots, so on a full host one must compete now and then."""
    if hold.seen_at is None:
        return slice(0, 0)
    count = sum(snapshot.queued_at(job) <= hold.seen_at - HELD_AFTER for job in lane.jobs)
    return slice(1 if retry else 0, count)
