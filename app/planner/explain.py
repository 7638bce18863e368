"""A cause, its evidence and a next step for every job that is not running."""

import math
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from app.model.directory import RunnerGroup, Target
from app.model.job import Status
from app.model.labels import fits
from app.model.reason import Reason, because
from app.model.runner import Runner, State, Wanted
from app.model.spec import Kind
from app.planner.limits.sizes import Sizer
from app.planner.result import Cause, Deficit, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import Catalog
from app.planner.routing.supply import Supply
from app.planner.routing.withheld import WITHHELD_AFTER
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.planner.unmatched import why_unmatched

_GATES = {
    Status.WAITING: because("awaits-approval"),
    Status.PENDING: because("awaits-concurrency"),
    Status.REQUESTED: because("not-queued"),
}
_FIGURES = {
    "needs-memory": "memory_bytes",
    "alone-for-memory": "memory_bytes",
    "needs-share": "memory_bytes",
    "needs-cpus": "cpus",
    "alone-for-cpus": "cpus",
}
_FORKS = ("fork", "fork-policy-weak", "fork-policy-unreadable", "fork-skips-approval")


def explain(
    groups: list[JobGroup],
    supply: Supply,
    catalog: Catalog,
    sizer: Sizer,
    snapshot: Snapshot,
    timers: Timers,
) -> dict[int, Wait]:
    waits: dict[int, Wait] = {}
    for group in groups:
        jobs = group.jobs
        if group.answers and not group.withheld:
            waits.update(zip((job.id for job in jobs), group.answers, strict=False))
            jobs = jobs[len(group.answers) :]
        if jobs:
            why = _why(group, supply, snapshot) or why_unmatched(
                group, supply, catalog, snapshot, timers
            )
            for job in jobs:
                waits[job.id] = why
    if snapshot.profiles:
        _name_larger_jobs(groups, sizer, waits)
    if refused := _refused_forks(groups):
        for group in groups:
            if group.candidates and group.answers:
                _name_forks_ahead(group, refused, waits)
    return waits


def _name_larger_jobs(groups: list[JobGroup], sizer: Sizer, waits: dict[int, Wait]) -> None:
    """A job that would fit waits all the same, if its runner could get one that would not."""
    lacks: dict[int, _Lack | None] = {}  # by the id of a reason, which many groups share
    for group in groups:
        if not (why := group.blocked):
            continue
        if (key := id(why.reason)) not in lacks:
            lacks[key] = _lack_in(why, sizer)
        if lack := lacks[key]:
            for job in group.jobs:
                own = sizer.profile(job) if len(group.jobs) > 1 else group.profile
                smaller = own.cpus and (getattr(own, lack.figure) or math.inf) < lack.needs
                if smaller and waits[job.id] is why:
                    waits[job.id] = Wait(why.cause, lack.of_a_larger_job, why.pool)


class _Lack(NamedTuple):
    figure: str  # of a profile
    needs: float
    of_a_larger_job: Reason


def _lack_in(why: Wait, sizer: Sizer) -> _Lack | None:
    """The want of CPUs or memory that a reason opens with, where jobs have sizes of their own."""
    reason = why.reason
    while parts := reason.values.get("parts"):
        reason = parts[0]
    if reason.code not in _FIGURES or not sizer.learns(why.pool, reason.values["host"]):
        return None
    needs = reason.values.get("needs", math.inf)
    return _Lack(_FIGURES[reason.code], needs, because("larger-job-fits", parts=(why.reason,)))


def _refused_forks(groups: list[JobGroup]) -> list[JobGroup]:
    refused = (group for group in groups if not group.candidates and group.queued)
    return [group for group in refused if group.refusal and group.refusal.reason.code in _FORKS]


def _name_forks_ahead(group: JobGroup, refused: list[JobGroup], waits: dict[int, Wait]) -> None:
    """GitHub gives a runner to the oldest job that fits, which the guard may then have to fail."""
    candidate = group.candidates[0]
    target, labels = group.target, candidate.labels_on[candidate.first_host]
    rivals = (g for g in refused if target in g.repo.targets and fits(g.labels, labels))
    queued_at = sorted(job.queued_at for rival in rivals for job in rival.jobs)
    for job in group.jobs if queued_at else ():
        cause, reason, pool = waits[job.id]
        if (ahead := bisect_right(queued_at, job.queued_at)) and cause is Cause.STARTING:
            reason = because("forks-ahead", why=reason, jobs=ahead, repo=group.repo.name)
            waits[job.id] = Wait(cause, reason, pool)


def deficits_of(groups: list[JobGroup]) -> list[Deficit]:
    """Of each pool, for each reason."""
    gists: dict[int, int] = {}  # by the id of a reason, since a gist is slow to make
    short: dict[tuple[str, int], list[JobGroup]] = defaultdict(list)
    for group in groups:
        if why := group.blocked:
            if (gist := gists.get(id(why.reason))) is None:
                gist = gists[id(why.reason)] = hash(why.reason.gist)
            short[group.candidates[0].name, gist].append(group)
    return [
        Deficit(pool, _targets(blocked), sum(group.need for group in blocked), why)
        for (pool, _), blocked in short.items()
        if (why := blocked[0].blocked)
    ]


def _targets(groups: list[JobGroup]) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(group.target for group in groups))


def _why(group: JobGroup, supply: Supply, snapshot: Snapshot) -> Wait | None:
    """None if no pool and no runner of ours fits."""
    if not group.queued:
        return Wait(Cause.GATED, _GATES[group.jobs[0].status], group.pool)
    if group.withheld:
        return Wait(Cause.GITHUB_HOLDING, _why_withheld(group, snapshot), group.pool)
    blocked = group.blocked
    if blocked and (not group.candidates[0].persistent or blocked.cause is Cause.HOST_DOWN):
        return blocked
    standing = [r for r in group.fitting if r.kind is not Kind.EPHEMERAL]
    only_standing = all(candidate.persistent for candidate in group.candidates)
    if only_standing and not group.refusal and (down := _out_of_service(standing, supply, group)):
        return down
    if known := blocked or group.refusal:
        return known
    if standing:
        return Wait(Cause.POOL_LIMIT, because("runners-taken", runners=len(standing)))
    return None


def _why_withheld(group: JobGroup, snapshot: Snapshot) -> Reason:
    """We restart our own runners when they get no jobs, but an adopted one is not ours."""
    for runner in group.fitting:
        if runner.kind is Kind.ADOPTED and runner.state is State.IDLE:
            return because(
                "withheld-from-adopted",
                runner=runner.name,
                folder=runner.folder,
                seconds=WITHHELD_AFTER,
            )
    for candidate in group.candidates:
        found = snapshot.runner_groups.get((candidate.name, group.repo.installation_id or 0))
        if isinstance(found, RunnerGroup) and found.workflows is not None:
            return because(
                "withheld-by-group",
                group=found.name,
                workflows=found.workflows or ("none",),
                seconds=WITHHELD_AFTER,
            )
    return because("withheld", seconds=WITHHELD_AFTER)


def _out_of_service(standing: list[Runner], supply: Supply, group: JobGroup) -> Wait | None:
    """A drain is named even while other runners work. A fault is, only when none does."""
    for runner in standing:
        if runner.draining:
            return Wait(Cause.RUNNER_DOWN, because("runner-drained", runner=runner.key), group.pool)
        if runner.kind is Kind.PERSISTENT and (down := supply.host_down(runner)):
            return Wait(Cause.HOST_DOWN, down, group.pool)
    if not standing or any(_is_up(runner, supply) for runner in standing):
        return None
    return Wait(Cause.RUNNER_DOWN, _why_down(standing[0], supply), group.pool)


def _is_up(runner: Runner, supply: Supply) -> bool:
    return (runner.state is State.BUSY and runner.in_service) or runner.key in supply.ready


def _why_down(runner: Runner, supply: Supply) -> Reason:
    unregistered = runner.state is State.UNREGISTERED
    if runner.kind is Kind.ADOPTED and unregistered:
        return because("adopted-unregistered", runner=runner.name)
    if runner.kind is Kind.ADOPTED:
        return because("adopted-offline", runner=runner.name, folder=runner.folder)
    if runner.leaving:
        return because("runner-leaving", runner=runner.name)
    if runner.paused:
        setting = f"pools.{runner.pool}" if runner.host in supply.hosts else f"hosts.{runner.host}"
        return because("runner-paused", runner=runner.name, setting=setting)
    if runner.outdated or runner.wanted is Wanted.RESTARTED:
        return because("runner-renewing", runner=runner.name)
    if unregistered:
        return because("runner-unregistered", runner=runner.name)
    return because("runner-offline", runner=runner.name, host=runner.host)
