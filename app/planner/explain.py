"""A cause, its evidence and a next step for every job that is not running."""

import difflib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from app.model.directory import Target
from app.model.job import Status
from app.model.labels import Labels, folded, github_hosted, routable
from app.model.reason import Reason, because
from app.model.runner import Runner, State, Wanted
from app.model.spec import Kind
from app.planner.result import Cause, Deficit, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import Catalog
from app.planner.routing.supply import Supply
from app.planner.routing.withheld import WITHHELD_AFTER

_GATES = {
    Status.WAITING: because("awaits-approval"),
    Status.PENDING: because("awaits-concurrency"),
    Status.REQUESTED: because("not-queued"),
}


def explain(groups: list[JobGroup], supply: Supply, catalog: Catalog) -> dict[int, Wait]:
    waits: dict[int, Wait] = {}
    for group in groups:
        jobs = group.jobs
        if group.answers and not group.withheld:
            waits.update(zip((job.id for job in jobs), group.answers, strict=False))
            jobs = jobs[len(group.answers) :]
        if jobs:
            why = _why(group, supply, catalog)
            for job in jobs:
                waits[job.id] = why
    return waits


def deficits_of(groups: list[JobGroup]) -> list[Deficit]:
    """Of each pool, for each reason."""
    short: dict[tuple[str, Wait], list[JobGroup]] = defaultdict(list)
    for group in groups:
        if group.blocked:
            short[group.candidates[0].name, group.blocked].append(group)
    return [
        Deficit(pool, _targets(blocked), sum(group.need for group in blocked), why)
        for (pool, why), blocked in short.items()
    ]


def _targets(groups: list[JobGroup]) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(group.candidates[0].target(group.repo) for group in groups))


def _why(group: JobGroup, supply: Supply, catalog: Catalog) -> Wait:
    if not group.queued:
        return Wait(Cause.GATED, _GATES[group.jobs[0].status], group.pool)
    if group.withheld:
        return Wait(Cause.GITHUB_HOLDING, _why_withheld(group), group.pool)
    blocked = group.blocked
    if blocked and (blocked.cause is Cause.HOST_DOWN or not group.candidates[0].pool.persistent):
        return blocked
    standing = [r for r in group.fitting if r.kind is not Kind.EPHEMERAL]
    only_standing = all(candidate.pool.persistent for candidate in group.candidates)
    if only_standing and not group.refusal and (down := _out_of_service(standing, supply, group)):
        return down
    if known := blocked or group.refusal:
        return known
    if standing:
        return Wait(Cause.POOL_LIMIT, because("runners-taken", runners=len(standing)))
    return _unmatched(group, supply, catalog)


def _why_withheld(group: JobGroup) -> Reason:
    """We restart our own runners when they get no jobs, but an adopted one is not ours."""
    for runner in group.fitting:
        if runner.kind is Kind.ADOPTED and runner.state is State.IDLE:
            return because(
                "withheld-from-adopted",
                runner=runner.name,
                folder=runner.folder,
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
    return Wait(Cause.RUNNER_DOWN, _why_down(standing[0]), group.pool)


def _is_up(runner: Runner, supply: Supply) -> bool:
    return (runner.state is State.BUSY and runner.in_service) or runner.key in supply.ready


def _why_down(runner: Runner) -> Reason:
    unregistered = runner.state is State.UNREGISTERED
    if runner.kind is Kind.ADOPTED and unregistered:
        return because("adopted-unregistered", runner=runner.name)
    if runner.kind is Kind.ADOPTED:
        return because("adopted-offline", runner=runner.name, folder=runner.folder)
    if runner.leaving:
        return because("runner-leaving", runner=runner.name)
    if runner.paused:
        return because("runner-paused", runner=runner.name, pool=runner.pool)
    if runner.outdated or runner.wanted is Wanted.RESTARTED:
        return because("runner-renewing", runner=runner.name)
    if unregistered:
        return because("runner-unregistered", runner=runner.name)
    return because("runner-offline", runner=runner.name, host=runner.host)


def _unmatched(group: JobGroup, supply: Supply, catalog: Catalog) -> Wait:
    repo = group.repo.name
    if not routable(group.labels):
        reason = because("label-expression") if group.labels else because("no-label")
        return Wait(Cause.UNROUTABLE, reason)
    if github_hosted(group.labels):
        return Wait(Cause.GITHUB_HOSTED, because("github-hosted"))
    if candidates := catalog.fitting(group.labels):
        return Wait(Cause.UNSERVED, because("repo-not-in-pool", pool=candidates[0].name, repo=repo))
    nearby = {labels: ("pool", pool) for labels, pool in catalog.labels_for_repo(repo).items()}
    adopted = (runner for runner in supply.around(group.repo) if runner.kind is Kind.ADOPTED)
    nearby |= {runner.labels: ("runner", runner.name) for runner in adopted}
    if not nearby:
        return Wait(Cause.UNSERVED, because("no-pool", repo=repo))
    return Wait(Cause.LABEL_MISMATCH, _mismatch(group.labels, nearby))


def _mismatch(labels: Labels, nearby: Mapping[Labels, tuple[str, str]]) -> Reason:
    wanted = folded(labels)
    nearest = min(nearby, key=lambda given: len(wanted - folded(given)))
    missing = tuple(label for label in labels if label.casefold() not in folded(nearest))
    kind, name = nearby[nearest]
    reason = because("labels-missing", kind=kind, name=name, missing=missing)
    guess = _similar(missing[0], tuple(nearby))
    return because("label-misspelt", parts=(reason,), guess=guess) if guess else reason


@lru_cache(maxsize=1024)
def _similar(label: str, label_sets: tuple[Labels, ...]) -> str | None:
    known = {given.casefold(): given for labels in label_sets for given in labels}
    if label.casefold() in known:
        return None
    close = difflib.get_close_matches(label.casefold(), known, n=1, cutoff=0.7)
    return known[close[0]] if close else None
