"""Chooses the runners to retire, restart or renew. No runner is ever stopped during a job."""

from collections import Counter
from collections.abc import Iterable, Mapping

from app.backoff import backoff_delay
from app.model.directory import Certainty, Target
from app.model.reason import because
from app.model.runner import Runner, State
from app.model.spec import Lifecycle
from app.planner.limits.pacing import Pacer
from app.planner.limits.pools import supplies
from app.planner.minimums import Minimums
from app.planner.result import Retire
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.supply import Supply
from app.planner.routing.withheld import RETRY_AFTER, WITHHELD_AFTER
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Settings

# A queue that cannot be read may not be empty, so its idle runners stay this many seconds longer.
UNKNOWN_QUEUE_PATIENCE = 600.0
LONGEST_STALL = 32 * WITHHELD_AFTER


def next_to_renew(runners: Iterable[Runner]) -> set[str]:
    """Choose one outdated runner to renew in each pool, preferring an idle runner.

    A pool is skipped while one of its runners is starting or is already being renewed.
    """
    chosen: dict[str | None, Runner] = {}
    blocked = set()
    for runner in runners:
        if runner.kind is not Lifecycle.PERSISTENT or runner.paused or runner.draining:
            continue
        on_its_way = runner.state in (State.REGISTERING, State.STARTING)
        if on_its_way or (runner.outdated and runner.is_set_aside):
            blocked.add(runner.pool)
        elif runner.outdated and runner.is_standing:
            other = chosen.setdefault(runner.pool, runner)
            chosen[runner.pool] = runner if other.state is State.BUSY else other
    return {runner.name for pool, runner in chosen.items() if pool not in blocked}


def stalled(groups: list[JobGroup], supply: Supply, timers: Timers) -> list[Runner]:
    """Choose the persistent runners to restart because they idle while jobs are withheld."""
    beside = {
        runner.key: runner
        for group in groups
        if group.withheld
        for runner in group.fitting
        if runner.kind is Lifecycle.PERSISTENT and runner.state is State.IDLE
    }
    return [
        runner
        for key, runner in beside.items()
        if key in supply.ready
        and timers.passed(
            runner.state_since
            + backoff_delay(runner.stalls + 1, first=WITHHELD_AFTER, longest=LONGEST_STALL)
        )
    ]


def idle_too_long(
    snapshot: Snapshot,
    settings: Settings,
    supply: Supply,
    groups: list[JobGroup],
    covering: Mapping[str, JobGroup],
    minimums: Minimums,
    timers: Timers,
) -> list[Retire]:
    idle = [
        r for r in supply.ready.values() if r.state is State.IDLE and r.kind is Lifecycle.EPHEMERAL
    ]
    idle = [runner for runner in idle if runner.pool in settings.pools]
    if not idle:
        return []
    surplus = {r.key for group in groups if group.withheld for r in group.able}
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
        elif (
            minimum and staying[pool, runner.target] <= minimum.runners and not runner.spec.narrowed
        ):
            continue
        elif runner.key in surplus:
            reason = because("surplus")
        elif timers.passed(runner.state_since + (timeout := settings.pools[pool].idle_timeout)):
            overdue = runner.state_since + timeout + UNKNOWN_QUEUE_PATIENCE
            sure = all(_queues_known(runner.target, snapshot)) or timers.passed(overdue)
            reason = because("idle", seconds=timeout) if sure else None
        if reason:
            staying[pool, runner.target] -= 1
            retirements.append(Retire(runner, reason))
    return retirements


def _stays(runner: Runner, supply: Supply) -> bool:
    return runner.state is State.BUSY or runner.key in supply.ready


def _queues_known(target: Target, snapshot: Snapshot) -> list[bool]:
    """Return, for each of a target's watched repos, whether the repo's whole queue is known."""
    coverage = (snapshot.coverage.get(repo.id) for repo in snapshot.directory.repos_of(target))
    return [known.certainty is Certainty.COMPLETE for known in coverage if known]


def unused_persistent(
    snapshot: Snapshot, settings: Settings, minimums: Minimums, pacer: Pacer, timers: Timers
) -> list[Retire]:
    """Retire at most one unused persistent runner, and none if this plan has just added one."""
    idle = (
        r
        for r in snapshot.runners
        if r.state is State.IDLE and r.kind is Lifecycle.PERSISTENT and r.in_service
    )
    for runner in sorted(idle, key=_used_at):
        pool = settings.pools.get(runner.pool or "")
        if pool is None or not timers.passed(_used_at(runner) + pool.idle_timeout):
            continue
        overdue = timers.passed(_used_at(runner) + pool.idle_timeout + UNKNOWN_QUEUE_PATIENCE)
        quiet = _is_quiet(runner.target, snapshot, overdue)
        if (
            quiet
            and _is_spare(runner, snapshot, settings, minimums)
            and pacer.may_sweep(pool.cooldown)
        ):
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
    return any(older) and not (minimum and have <= minimum.runners)


def _is_quiet(target: Target, snapshot: Snapshot, overdue: bool) -> bool:
    """Return whether a target is known to have no jobs.

    Unreadable queues do not count as empty, since retiring a runner deletes its workspace.
    """
    known = _queues_known(target, snapshot)
    repo_ids = {repo.id for repo in snapshot.directory.repos_of(target)}
    active = any(job.repo_id in repo_ids for job in snapshot.jobs)
    return not active and any(known) and (overdue or all(known))


def _is_lasting(runner: Runner) -> bool:
    return runner.is_standing and runner.state in (State.IDLE, State.BUSY) and runner.in_service
