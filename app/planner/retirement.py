"""Which runners should go. Only idle ones ever do, and none because a read failed."""

from collections import Counter
from collections.abc import Mapping

from app.model.directory import Certainty, Target
from app.model.labels import folded
from app.model.reason import Reason, because
from app.model.runner import Kind, Runner, State
from app.planner.limits.pacing import Pacer
from app.planner.limits.pools import supplies
from app.planner.minimums import Minimums
from app.planner.result import Retire
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import Catalog
from app.planner.routing.supply import Supply
from app.planner.routing.withheld import RETRY_AFTER
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Settings


def must_go(snapshot: Snapshot, catalog: Catalog) -> list[Retire]:
    """Idle ephemeral runners that should take no job, whatever the demand."""
    idle = (r for r in snapshot.runners if r.state is State.IDLE and r.kind is Kind.EPHEMERAL)
    return [Retire(r, reason) for r in idle if (reason := _unwanted(r, snapshot, catalog))]


def _unwanted(runner: Runner, snapshot: Snapshot, catalog: Catalog) -> Reason | None:
    candidate = catalog.candidates.get(runner.pool or "")
    host = snapshot.hosts.get(runner.host)
    if host and host.drained:
        return because("host-drained", host=runner.host)
    if candidate is None or runner.host not in candidate.labels_on:
        return because("pool-left-host", pool=runner.pool, host=runner.host)
    known_platform = host is not None and host.heartbeat_at is not None
    relabelled = known_platform and folded(runner.labels) != folded(
        candidate.labels_on[runner.host]
    )
    if relabelled or runner.recipe not in ("", candidate.pool.recipe):
        return because("settings-changed", pool=runner.pool)
    return None


def idle_too_long(
    snapshot: Snapshot,
    settings: Settings,
    supply: Supply,
    groups: list[JobGroup],
    covering: Mapping[str, JobGroup],
    minimums: Minimums,
    timers: Timers,
) -> list[Retire]:
    idle = [r for r in supply.ready.values() if r.state is State.IDLE and r.kind is Kind.EPHEMERAL]
    if not idle:
        return []
    surplus = {r.key for group in groups if group.withheld for r in group.able_runners(supply)}
    staying = Counter((r.pool, r.target) for r in snapshot.runners if _stays(r, supply))
    retirements = []
    for runner in sorted(idle, key=lambda runner: runner.state_since):
        pool = runner.pool or ""
        minimum = minimums.get((pool, runner.target))
        reason = None
        if group := covering.get(runner.key):
            # The fault may be this runner's, and then only a new one can get the job.
            if group.withheld and timers.passed(runner.state_since + RETRY_AFTER):
                reason = because("passed-over")
        elif minimum and staying[pool, runner.target] <= minimum.runners:
            continue
        elif runner.key in surplus:
            reason = because("surplus")
        elif timers.passed(runner.state_since + (timeout := settings.pools[pool].idle_timeout)):
            sure = _queue_is_known(runner.target, snapshot)
            reason = because("idle", seconds=timeout) if sure else None
        if reason:
            staying[pool, runner.target] -= 1
            retirements.append(Retire(runner, reason))
    return retirements


def _stays(runner: Runner, supply: Supply) -> bool:
    return runner.state is State.BUSY or runner.key in supply.ready


def _queue_is_known(target: Target, snapshot: Snapshot) -> bool:
    """A repo that is not watched has no queue that we could serve."""
    coverage = (snapshot.coverage.get(repo.id) for repo in snapshot.directory.repos_of(target))
    return all(known is None or known.certainty is Certainty.COMPLETE for known in coverage)


def unused_persistent(
    snapshot: Snapshot, settings: Settings, minimums: Minimums, pacer: Pacer, timers: Timers
) -> list[Retire]:
    """At most one. It comes after growth, which has had the first call on this sweep."""
    idle = (r for r in snapshot.runners if r.state is State.IDLE and r.kind is Kind.PERSISTENT)
    for runner in sorted(idle, key=_used_at):
        pool = settings.pools.get(runner.pool or "")
        if pool is None or not timers.passed(_used_at(runner) + pool.idle_timeout):
            continue
        if _is_spare(runner, snapshot, settings, minimums) and pacer.may_sweep(pool.cooldown):
            pacer.note_sweep()
            return [Retire(runner, because("unused", seconds=pool.idle_timeout))]
    return []


def _used_at(runner: Runner) -> float:
    return max(runner.created_at, runner.last_job_at or 0)


def _is_spare(runner: Runner, snapshot: Snapshot, settings: Settings, minimums: Minimums) -> bool:
    name = runner.pool or ""
    peers = [r for r in snapshot.runners if r.target == runner.target and _is_lasting(r)]
    older = (r for r in peers if (r.created_at, r.key) < (runner.created_at, runner.key))
    minimum = minimums.get((name, runner.target))
    have = sum(supplies(peer, name, settings.pools[name]) for peer in peers)
    if not any(older) or (minimum and have <= minimum.runners):
        return False
    repo_ids = {repo.id for repo in snapshot.directory.repos_of(runner.target)}
    active = any(job.repo_id in repo_ids for job in snapshot.jobs)
    watched = not repo_ids.isdisjoint(snapshot.coverage)  # not while the App is suspended, say
    return watched and not active and _queue_is_known(runner.target, snapshot)


def _is_lasting(runner: Runner) -> bool:
    return runner.is_standing and runner.state in (State.IDLE, State.BUSY) and not runner.draining
