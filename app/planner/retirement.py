"""Which runners should go. Only idle ones ever do, and none because a read failed."""

from collections import Counter
from collections.abc import Mapping

from app.model.labels import folded
from app.model.roster import Certainty, Target
from app.model.runner import Kind, Runner, State
from app.model.units import duration_text
from app.planner.holds import RETRY_AFTER
from app.planner.lanes import Lane
from app.planner.matching import Catalog
from app.planner.pacing import Pacer
from app.planner.result import Retire
from app.planner.snapshot import Snapshot
from app.planner.supply import Supply
from app.planner.timers import Timers
from app.planner.vacancy import supplies
from app.planner.warm import Floors
from app.settings import Settings


def must_go(snapshot: Snapshot, catalog: Catalog) -> list[Retire]:
    """Idle ephemeral runners that should take no job, whatever the demand."""
    idle = (r for r in snapshot.runners if r.state is State.IDLE and r.kind is Kind.EPHEMERAL)
    return [Retire(r, reason) for r in idle if (reason := _unwanted(r, snapshot, catalog))]


def _unwanted(runner: Runner, snapshot: Snapshot, catalog: Catalog) -> str | None:
    offer = catalog.offers.get(runner.pool or "")
    host = snapshot.hosts.get(runner.host)
    if host and host.drained:
        return f"Host {runner.host} is drained."
    if offer is None or runner.host not in offer.labels_on:
        return f"Pool {runner.pool} no longer runs on {runner.host}."
    known_platform = host is not None and host.heartbeat_at is not None
    relabelled = known_platform and folded(runner.labels) != folded(offer.labels_on[runner.host])
    if relabelled or runner.recipe not in ("", offer.pool.recipe):
        return f"The settings of pool {runner.pool} have changed."
    return None


def idle_too_long(
    snapshot: Snapshot,
    settings: Settings,
    supply: Supply,
    lanes: list[Lane],
    covering: Mapping[str, Lane],
    floors: Floors,
    timers: Timers,
) -> list[Retire]:
    idle = [r for r in supply.ready.values() if r.state is State.IDLE and r.kind is Kind.EPHEMERAL]
    if not idle:
        return []
    surplus = {r.key for lane in lanes if lane.held for r in lane.candidates(supply)}
    staying = Counter((r.pool, r.target) for r in snapshot.runners if _stays(r, supply))
    retirements = []
    for runner in sorted(idle, key=lambda runner: runner.state_since):
        pool = runner.pool or ""
        floor = floors.get((pool, runner.target))
        reason = None
        if lane := covering.get(runner.key):
            # The fault may be this runner's, and then only a new one can end the hold.
            if lane.held and timers.passed(runner.state_since + RETRY_AFTER):
                reason = "It has had no job from the queue beside it, so another will try."
        elif floor and staying[pool, runner.target] <= floor.runners:
            continue
        elif runner.key in surplus:
            reason = "GitHub is holding the queued jobs, so one runner is enough for them."
        elif timers.passed(runner.state_since + (timeout := settings.pools[pool].idle_timeout)):
            sure = _queue_is_known(runner.target, snapshot)
            reason = f"It has been idle for {duration_text(timeout)}." if sure else None
        if reason:
            staying[pool, runner.target] -= 1
            retirements.append(Retire(runner, reason))
    return retirements


def _stays(runner: Runner, supply: Supply) -> bool:
    return runner.state is State.BUSY or runner.key in supply.ready


def _queue_is_known(target: Target, snapshot: Snapshot) -> bool:
    """A repo that is not watched has no queue that we could serve."""
    coverage = (snapshot.coverage.get(repo.id) for repo in snapshot.roster.repos_of(target))
    return all(known is None or known.certainty is Certainty.COMPLETE for known in coverage)


def unused_persistent(
    snapshot: Snapshot, settings: Settings, floors: Floors, pacer: Pacer, timers: Timers
) -> list[Retire]:
    """At most one. It comes after growth, which has had the first call on this sweep."""
    idle = (r for r in snapshot.runners if r.state is State.IDLE and r.kind is Kind.PERSISTENT)
    for runner in sorted(idle, key=_used_at):
        pool = settings.pools.get(runner.pool or "")
        if pool is None or not timers.passed(_used_at(runner) + pool.idle_timeout):
            continue
        if _is_spare(runner, snapshot, settings, floors) and pacer.may_sweep(pool.cooldown):
            pacer.note_sweep()
            return [Retire(runner, f"It has had no job for {duration_text(pool.idle_timeout)}.")]
    return []


def _used_at(runner: Runner) -> float:
    return max(runner.created_at, runner.last_job_at or 0)


def _is_spare(runner: Runner, snapshot: Snapshot, settings: Settings, floors: Floors) -> bool:
    name = runner.pool or ""
    peers = [r for r in snapshot.runners if r.target == runner.target and _is_lasting(r)]
    older = (r for r in peers if (r.created_at, r.key) < (runner.created_at, runner.key))
    floor = floors.get((name, runner.target))
    have = sum(supplies(peer, name, settings.pools[name]) for peer in peers)
    if not any(older) or (floor and have <= floor.runners):
        return False
    repo_ids = {repo.id for repo in snapshot.roster.repos_of(runner.target)}
    active = any(job.repo_id in repo_ids for job in snapshot.jobs)
    watched = not repo_ids.isdisjoint(snapshot.coverage)  # not while the App is suspended, say
    return watched and not active and _queue_is_known(runner.target, snapshot)


def _is_lasting(runner: Runner) -> bool:
    return runner.is_standing and runner.state in (State.IDLE, State.BUSY) and not runner.draining
