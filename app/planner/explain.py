"""A cause, its evidence and a next step for every job that is not running."""

import difflib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from app.model.job import Status
from app.model.labels import Labels, folded, github_hosted, routable
from app.model.roster import Target
from app.model.runner import Kind, Runner, State
from app.model.units import counted
from app.planner.holds import HELD_AFTER
from app.planner.lanes import Lane
from app.planner.matching import Catalog
from app.planner.result import Cause, Deficit, Wait
from app.planner.supply import Supply
from app.planner.trust import NOTHING_TO_DO

_GATES = {
    Status.WAITING: Wait(
        Cause.GATED,
        "It waits for an environment's approval or timer.",
        "Review the deployment on GitHub.",
    ),
    Status.PENDING: Wait(
        Cause.GATED,
        "It waits for another run in its concurrency group.",
        "Let that run finish, or cancel it.",
    ),
    Status.REQUESTED: Wait(Cause.GATED, "GitHub has not queued it yet.", NOTHING_TO_DO),
}
_HELD = Wait(
    Cause.GITHUB_HOLDING,
    f"A fitting runner sat idle beside it for {HELD_AFTER:.0f} s, so GitHub is holding it back.",
    "Check the workflow's `max-parallel`, and whether the runner group admits this repo "
    '("Allow public repositories").',
)
_HOSTED = Wait(Cause.GITHUB_HOSTED, "It asks for one of GitHub's own runners.", NOTHING_TO_DO)


def explain(lanes: list[Lane], supply: Supply, catalog: Catalog) -> dict[int, Wait]:
    waits: dict[int, Wait] = {}
    for lane in lanes:
        jobs = lane.jobs
        if lane.answers and not lane.held:
            waits.update(zip((job.id for job in jobs), lane.answers, strict=False))
            jobs = jobs[len(lane.answers) :]
        if jobs:
            why = _why(lane, supply, catalog)
            for job in jobs:
                waits[job.id] = why
    return waits


def deficits_of(lanes: list[Lane]) -> list[Deficit]:
    """Of each pool, for each reason."""
    short: dict[tuple[str, Wait], list[Lane]] = defaultdict(list)
    for lane in lanes:
        if lane.blocked:
            short[lane.offers[0].name, lane.blocked].append(lane)
    return [
        Deficit(pool, _targets(blocked), sum(lane.need for lane in blocked), why)
        for (pool, why), blocked in short.items()
    ]


def _targets(lanes: list[Lane]) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(lane.offers[0].target(lane.repo) for lane in lanes))


def _why(lane: Lane, supply: Supply, catalog: Catalog) -> Wait:
    if not lane.queued:
        return _GATES[lane.jobs[0].status]._replace(pool=lane.pool)
    if lane.held:
        return _HELD._replace(pool=lane.pool)
    if lane.blocked and (
        lane.blocked.cause is Cause.HOST_DOWN or not lane.offers[0].pool.persistent
    ):
        return lane.blocked
    standing = [r for r in lane.fitting if r.kind is not Kind.EPHEMERAL and not r.leaving]
    only_standing = standing and all(offer.pool.persistent for offer in lane.offers)
    if only_standing and not lane.refusal and not any(_is_up(r, supply) for r in standing):
        return _runner_down(standing[0], lane.pool)
    if known := lane.blocked or lane.refusal:
        return known
    if standing:
        detail = f"It fits {counted(len(standing), 'runner')}, with no room for one more job."
        step = "Wait for a job to end, or add a pool that can start more."
        return Wait(Cause.POOL_LIMIT, detail, step)
    return _unmatched(lane, supply, catalog)


def _is_up(runner: Runner, supply: Supply) -> bool:
    return runner.state is State.BUSY or runner.key in supply.ready


def _runner_down(runner: Runner, pool: str | None) -> Wait:
    if runner.state is State.UNREGISTERED:
        state = "is no longer registered with GitHub"
        step = "Register it again, or add another."
        if runner.kind is Kind.PERSISTENT:
            step = f"Run `stablehand runners remove {runner.key}`, and add another."
    elif runner.draining:
        state, step = "is drained", f"Run `stablehand runners resume {runner.key}`."
    elif runner.kind is Kind.ADOPTED:
        state, step = "is offline", f"Start it: run `./svc.sh start` in {runner.folder}."
    else:
        state, step = "is offline", f"See the Runners page for the state of {runner.host}."
    return Wait(Cause.RUNNER_DOWN, f"Runner {runner.name} fits, but {state}.", step, pool)


def _unmatched(lane: Lane, supply: Supply, catalog: Catalog) -> Wait:
    if not routable(lane.labels):
        what = "an expression that GitHub left unevaluated" if lane.labels else "no label"
        return Wait(Cause.UNROUTABLE, f"Its `runs-on` has {what}.", "Give the job a plain label.")
    if github_hosted(lane.labels):
        return _HOSTED
    if offers := catalog.fitting(lane.labels):
        detail = f"Pool {offers[0].name} has its labels, but does not serve {lane.repo.name}."
        return Wait(Cause.UNSERVED, detail, f"Add the repo to pools.{offers[0].name}.repos.")
    nearby = dict(catalog.labels_for_repo(lane.repo.name))
    adopted = (runner for runner in supply.around(lane.repo) if runner.kind is Kind.ADOPTED)
    nearby |= {runner.labels: f"runner {runner.name}" for runner in adopted}
    if not nearby:
        return Wait(Cause.UNSERVED, f"No pool serves {lane.repo.name}.", "Add a pool for it.")
    return _mismatch(lane.labels, nearby)


def _mismatch(labels: Labels, nearby: Mapping[Labels, str]) -> Wait:
    wanted = folded(labels)
    nearest = min(nearby, key=lambda given: len(wanted - folded(given)))
    missing = [label for label in labels if label.casefold() not in folded(nearest)]
    detail = f"Nothing has all its labels: the nearest, {nearby[nearest]}, lacks {_list(missing)}."
    if guess := _similar(missing[0], tuple(nearby)):
        detail += f" Did you mean `{guess}`?"
    return Wait(Cause.LABEL_MISMATCH, detail, "Correct `runs-on`, or add the label to a pool.")


def _list(labels: list[str]) -> str:
    return ", ".join(f"`{label}`" for label in labels)


@lru_cache(maxsize=1024)
def _similar(label: str, label_sets: tuple[Labels, ...]) -> str | None:
    known = {given.casefold(): given for labels in label_sets for given in labels}
    if label.casefold() in known:
        return None
    close = difflib.get_close_matches(label.casefold(), known, n=1, cutoff=0.7)
    return known[close[0]] if close else None
