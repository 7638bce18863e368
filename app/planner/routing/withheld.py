"""Noticing jobs that read `queued` while GitHub holds them back, as `max-parallel` does.

The evidence, an idle runner beside them, goes when the surplus runners do, so it is remembered.
"""

from dataclasses import replace

from app.model.job import Status
from app.model.labels import Labels
from app.model.runner import State
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.supply import Supply
from app.planner.snapshot import Snapshot, Withholding
from app.planner.timers import Timers

WITHHELD_AFTER = 90.0
SETTLED_AFTER = 5.0  # every runner is idle for a moment before its job arrives
RETRY_AFTER = 300.0

Withholdings = dict[tuple[int, Labels], Withholding]
_NOT_WITHHELD = Withholding(None, None)


def split_withheld(
    groups: list[JobGroup], snapshot: Snapshot, supply: Supply, timers: Timers
) -> tuple[list[JobGroup], Withholdings]:
    """Move withheld jobs to groups of their own, and return the evidence to remember."""
    earlier = snapshot.state.withholdings
    watched = [n for n in groups if n.need and (n.able or (earlier and _key(n) in earlier))]
    beside_idle = _beside_idle_runners(watched, timers)
    withholdings: Withholdings = {}
    withheld_groups = []
    running = _running(snapshot) if earlier else set()
    for group in watched:
        key = _key(group)
        if key not in beside_idle and key not in earlier:
            continue
        evidence = _updated(earlier.get(key, _NOT_WITHHELD), key in beside_idle, timers)
        withheld = _withheld_jobs(
            group, evidence, snapshot, retry=key not in running and _is_stale(evidence, timers)
        )
        if key in beside_idle or withheld.stop:
            withholdings[key] = evidence
        if jobs := group.jobs[withheld]:
            able = supply.able(group.fitting, group.candidates, withheld=True)
            withheld_groups.append(replace(group, jobs=jobs, able=able, need=1, withheld=True))
            del group.jobs[withheld]
            group.need = len(group.jobs)
    return (
        [group for group in groups if group.jobs] + withheld_groups if withheld_groups else groups
    ), withholdings


def _key(group: JobGroup) -> tuple[int, Labels]:
    return group.repo.id, group.labels


def _beside_idle_runners(groups: list[JobGroup], timers: Timers) -> set[tuple[int, Labels]]:
    answers: dict[int, bool] = {}
    for group in groups:
        if group.reach not in answers:
            idle = (runner for runner in group.able if runner.state is State.IDLE)
            answers[group.reach] = any(timers.passed(r.state_since + SETTLED_AFTER) for r in idle)
    return {_key(group) for group in groups if answers[group.reach]}


def _updated(evidence: Withholding, beside_idle: bool, timers: Timers) -> Withholding:
    """One runner need not do all the idling: under `max-parallel` they take turns."""
    if not beside_idle:
        return Withholding(None, evidence.seen_at)
    idle_since = timers.now - SETTLED_AFTER if evidence.idle_since is None else evidence.idle_since
    return Withholding(
        idle_since, timers.now if timers.passed(idle_since + WITHHELD_AFTER) else evidence.seen_at
    )


def _running(snapshot: Snapshot) -> set[tuple[int, Labels]]:
    return {(job.repo_id, job.labels) for job in snapshot.jobs if job.status is Status.IN_PROGRESS}


def _is_stale(evidence: Withholding, timers: Timers) -> bool:
    return evidence.seen_at is not None and timers.passed(evidence.seen_at + RETRY_AFTER)


def _withheld_jobs(
    group: JobGroup, evidence: Withholding, snapshot: Snapshot, *, retry: bool
) -> slice:
    """Withheld jobs get only left-over slots, so on a full host one must compete now and then."""
    if evidence.seen_at is None:
        return slice(0, 0)
    count = sum(snapshot.queued_at(job) <= evidence.seen_at - WITHHELD_AFTER for job in group.jobs)
    return slice(1 if retry else 0, count)
