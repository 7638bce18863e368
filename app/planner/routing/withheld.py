"""Detects jobs that GitHub reports as queued but holds back, as it does for `max-parallel`.

The evidence is a fitting runner that stays idle while the jobs wait. The evidence is remembered
after that runner has gone.
"""

from collections.abc import Sequence
from dataclasses import replace

from app.model.job import Status
from app.model.labels import Labels
from app.model.runner import Runner, State
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.supply import Supply
from app.planner.snapshot import Snapshot, Withholding
from app.planner.timers import Timers

WITHHELD_AFTER = 90.0
SETTLED_AFTER = 5.0  # Every runner is idle for a moment before its job arrives.
RETRY_AFTER = 300.0

Withholdings = dict[tuple[int, Labels], Withholding]
_NOT_WITHHELD = Withholding(None, None)


def split_withheld(
    groups: list[JobGroup], snapshot: Snapshot, supply: Supply, timers: Timers
) -> tuple[list[JobGroup], Withholdings]:
    """Move withheld jobs to groups of their own, and return the evidence to remember."""
    earlier, withholdings = snapshot.state.withholdings, {}
    running = _running(snapshot) if earlier else set()
    able = {group.reach: group.able for group in groups if group.queued}
    has_idle = {reach: _any_is_idle(runners, timers) for reach, runners in able.items()}
    beside_idle = {_key(group) for group in groups if group.queued and has_idle[group.reach]}
    handed_out, withheld = [], []
    for group in groups:
        key = _key(group)
        if not group.queued or not (key in earlier or (key in beside_idle and group.able)):
            handed_out.append(group)
            continue
        evidence = _updated(earlier.get(key, _NOT_WITHHELD), key in beside_idle, timers)
        retry = key not in running and _is_stale(evidence, timers)
        held = _withheld_jobs(group, evidence, snapshot, retry=retry)
        if key in beside_idle or held.stop:
            withholdings[key] = evidence
        if not (jobs := group.jobs[held]):
            handed_out.append(group)
            continue
        reach = group.reach._replace(withheld=True)
        able_now = supply.able(reach)
        withheld.append(replace(group, jobs=jobs, reach=reach, able=able_now, withheld=True))
        if others := [*group.jobs[: held.start], *group.jobs[held.stop :]]:
            handed_out.append(replace(group, jobs=others))
    return handed_out + withheld, withholdings


def _key(group: JobGroup) -> tuple[int, Labels]:
    return group.repo.id, group.labels


def _any_is_idle(runners: Sequence[Runner], timers: Timers) -> bool:
    idle = (runner for runner in runners if runner.state is State.IDLE)
    return any(timers.passed(runner.state_since + SETTLED_AFTER) for runner in idle)


def _updated(evidence: Withholding, beside_idle: bool, timers: Timers) -> Withholding:
    """Update the evidence. The idle time of several runners adds up, as they may take turns."""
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
    """Return the slice of a group's jobs that count as withheld.

    Withheld jobs get only left-over room, so with `retry` the oldest job competes as usual.
    """
    if evidence.seen_at is None:
        return slice(0, 0)
    count = sum(snapshot.queued_at(job) <= evidence.seen_at - WITHHELD_AFTER for job in group.jobs)
    return slice(1 if retry else 0, count)
