"""Gives a cause and a reason for every job that is not running."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence

from app.model.directory import RunnerGroup
from app.model.job import Job, Status
from app.model.labels import fits
from app.model.reason import Reason, because
from app.model.runner import Runner, State, Wanted
from app.model.spec import Lifecycle
from app.planner.allocation import Allocation
from app.planner.limits.codes import HostLimit
from app.planner.limits.sizes import Sizer
from app.planner.result import Cause, Deficit, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import Catalog
from app.planner.routing.supply import Supply
from app.planner.routing.trust import ForkRefusal
from app.planner.routing.withheld import WITHHELD_AFTER
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.planner.unmatched import why_unmatched

_GATES = {
    Status.WAITING: because("awaits-approval"),
    Status.PENDING: because("awaits-concurrency"),
    Status.REQUESTED: because("not-queued"),
}


def explain(
    groups: Sequence[JobGroup],
    allocation: Allocation,
    supply: Supply,
    catalog: Catalog,
    snapshot: Snapshot,
    timers: Timers,
) -> dict[int, Wait]:
    """Return the wait of each job, by the job's id."""
    waits: dict[int, Wait] = {}
    sizer, forks = allocation.commitments.usage.sizer, _refused_forks(groups)
    for group in groups:
        coming = () if group.withheld else allocation.coming.get(group, ())
        fork_times = _forks_that_compete(group, forks) if coming else []
        for job, wait in zip(group.jobs, coming, strict=False):
            waits[job.id] = _with_forks_ahead(wait, bisect_right(fork_times, job.queued_at), group)
        if jobs := group.jobs[len(coming) :]:
            blocked = allocation.blocked.get(group)
            why = _why(group, blocked, supply, snapshot) or why_unmatched(
                group, supply, catalog, snapshot, timers
            )
            for job in jobs:
                is_smaller = why is blocked and _is_about_a_larger_job(why, job, sizer, snapshot)
                waits[job.id] = _of_a_larger_job(why) if is_smaller else why
    return waits


def _is_about_a_larger_job(wait: Wait, job: Job, sizer: Sizer, snapshot: Snapshot) -> bool:
    """Return whether a wait quotes the size of a larger job than `job`.

    A runner needs room for the largest job that GitHub could give it.
    """
    profile = snapshot.profile_of(job)
    if profile.cpus is None or wait.reason.code == HostLimit.FAR_BACK:
        return False
    for reason in wait.reason.leaves():
        match reason.code:
            case HostLimit.MEMORY | HostLimit.ALONE_FOR_MEMORY | HostLimit.SHARE:
                own: float = profile.memory_bytes or math.inf
            case HostLimit.CPUS | HostLimit.ALONE_FOR_CPUS:
                own = profile.cpus
            case _:
                continue
        needs, host = reason.values.get("needs", math.inf), reason.values["host"]
        return own < needs and sizer.learns(wait.pool, host)
    return False


def _of_a_larger_job(wait: Wait) -> Wait:
    return wait._replace(reason=because("larger-job-fits", parts=(wait.reason,)))


def _refused_forks(groups: Sequence[JobGroup]) -> list[JobGroup]:
    refused = (group for group in groups if not group.candidates and group.queued)
    return [g for g in refused if g.refusal and isinstance(g.refusal.reason.code, ForkRefusal)]


def _forks_that_compete(group: JobGroup, forks: list[JobGroup]) -> list[float]:
    """Return the queue times of the refused fork jobs that could take this group's runners."""
    if not group.candidates:
        return []
    best = group.candidates[0]
    labels = best.labels_on[best.first_host]
    rivals = (g for g in forks if group.target in g.repo.targets and fits(g.labels, labels))
    return sorted(job.queued_at for rival in rivals for job in rival.jobs)


def _with_forks_ahead(wait: Wait, ahead: int, group: JobGroup) -> Wait:
    """Mention the refused fork jobs that are queued ahead, since GitHub hands them out first."""
    if not ahead or wait.cause is not Cause.STARTING:
        return wait
    reason = because("forks-ahead", why=wait.reason, jobs=ahead, repo=group.repo.name)
    return wait._replace(reason=reason)


def deficits_of(groups: Sequence[JobGroup], allocation: Allocation) -> list[Deficit]:
    """Return one deficit for each pool and each reason."""
    short: dict[tuple[str, Hashable], list[JobGroup]] = defaultdict(list)
    for group in groups:
        if why := allocation.blocked.get(group):
            short[group.candidates[0].name, why.reason.gist].append(group)
    return [
        Deficit(
            pool,
            tuple(dict.fromkeys(group.target for group in blocked)),
            sum(map(allocation.missing, blocked)),
            allocation.blocked[blocked[0]],
        )
        for (pool, _), blocked in short.items()
    ]


def _why(group: JobGroup, blocked: Wait | None, supply: Supply, snapshot: Snapshot) -> Wait | None:
    """Say why a group's jobs wait, or return None if no pool and no runner of ours fits them."""
    if not group.queued:
        return Wait(Cause.GATED, _GATES[group.jobs[0].status], group.pool)
    if group.withheld:
        return Wait(Cause.GITHUB_HOLDING, _why_withheld(group, snapshot), group.pool)
    if blocked and (not group.candidates[0].persistent or blocked.cause is Cause.HOST_DOWN):
        return blocked
    standing = [r for r in group.fitting if r.kind is not Lifecycle.EPHEMERAL]
    only_standing = all(candidate.persistent for candidate in group.candidates)
    if only_standing and not group.refusal and (down := _out_of_service(standing, supply, group)):
        return down
    if known := blocked or group.refusal:
        return known
    if standing:
        return Wait(Cause.POOL_LIMIT, because("runners-taken", runners=len(standing)))
    return None


def _why_withheld(group: JobGroup, snapshot: Snapshot) -> Reason:
    """Say why GitHub may be withholding a group's jobs.

    An idle adopted runner is named, since it may be at fault and we cannot restart it.
    """
    for runner in group.fitting:
        if runner.kind is Lifecycle.ADOPTED and runner.state is State.IDLE:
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
    """Blame a drained runner even while others work, but a faulty one only if none works."""
    for runner in standing:
        if runner.draining:
            return Wait(Cause.RUNNER_DOWN, because("runner-drained", runner=runner.key), group.pool)
        if runner.kind is Lifecycle.PERSISTENT and (down := supply.host_down(runner)):
            return Wait(Cause.HOST_DOWN, down, group.pool)
    if not standing or any(_is_up(runner, supply) for runner in standing):
        return None
    return Wait(Cause.RUNNER_DOWN, _why_down(standing[0], supply), group.pool)


def _is_up(runner: Runner, supply: Supply) -> bool:
    return (runner.state is State.BUSY and runner.in_service) or runner.key in supply.ready


def _why_down(runner: Runner, supply: Supply) -> Reason:
    unregistered = runner.state is State.UNREGISTERED
    if runner.kind is Lifecycle.ADOPTED and unregistered:
        return because("adopted-unregistered", runner=runner.name)
    if runner.kind is Lifecycle.ADOPTED:
        return because("adopted-offline", runner=runner.name, folder=runner.folder)
    if runner.leaving:
        return because("runner-leaving", runner=runner.name)
    if runner.paused:
        setting = f"pools.{runner.pool}" if runner.host in supply.down else f"hosts.{runner.host}"
        return because("runner-paused", runner=runner.name, setting=setting)
    if runner.outdated or runner.wanted is Wanted.RESTARTED:
        return because("runner-renewing", runner=runner.name)
    if unregistered:
        return because("runner-unregistered", runner=runner.name)
    return because("runner-offline", runner=runner.name, host=runner.host)
