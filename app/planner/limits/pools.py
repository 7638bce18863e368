"""Whether one more runner of a pool fits, and on which host: limits, back-off and the gate."""

from collections import Counter

from app.model.directory import Target
from app.model.host import HostReport
from app.model.labels import folded
from app.model.reason import Reason, because
from app.model.runner import Runner, State
from app.model.spec import Kind, RunnerSpec
from app.planner.limits.gate import HostUsage, free_disk, is_presumed_dead
from app.planner.result import Cause, Wait
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Backoff, Snapshot
from app.planner.timers import Timers
from app.settings import Pool

TRIAL_RUNNERS = 8
_ON_THEIR_WAY = (State.REGISTERING, State.STARTING)
# Of several hosts' reasons, the first of these is the job's cause.
_MOST_TELLING = (Cause.STARTING, Cause.LAUNCH_FAILING, Cause.HOST_LIMIT, Cause.HOST_DOWN)
_HOLD_NO_PLACE = (State.GONE, State.UNREGISTERED)  # in their pools


def supplies(runner: Runner, name: str, pool: Pool) -> bool:
    """Hand-registered runners with a persistent pool's labels count as its own."""
    if runner.state in _HOLD_NO_PLACE:
        return False
    if runner.kind is not Kind.ADOPTED:
        return runner.pool == name
    return pool.persistent and folded(pool.labels) <= folded(runner.labels)


class PoolLimits:
    def __init__(self, snapshot: Snapshot, host_usage: HostUsage, timers: Timers) -> None:
        self._snapshot = snapshot
        self._host_usage = host_usage
        self._timers = timers
        self._by_pool: Counter[str | None] = Counter()
        self._starting: Counter[str] = Counter()  # by host
        self._by_target: dict[Target, list[Runner]] = {}
        self._unproven: list[Runner] = []
        self._answers: dict[object, str | Wait] = {}
        self.runners = [
            runner
            for runner in snapshot.runners
            if runner.state not in _HOLD_NO_PLACE and not is_presumed_dead(runner, snapshot)
        ]
        for runner in self.runners:
            self._track(runner)

    def is_up(self, host: str) -> bool:
        return host in self._host_usage.down and not self._host_usage.down[host]

    def _track(self, runner: Runner) -> None:
        self._by_pool[runner.pool] += 1
        if runner.state in _ON_THEIR_WAY:
            self._starting[runner.host] += 1
        self._by_target.setdefault(runner.target, []).append(runner)
        if self._snapshot.backoffs and runner.can_take_a_job:
            self._unproven.append(runner)

    def add(self, runner: Runner) -> None:
        self._track(runner)
        self._host_usage.count(runner)
        self._answers.clear()

    def reserve(self, candidate: PoolCandidate, host: str, target: Target) -> None:
        """Count a runner that is only planned."""
        spec = RunnerSpec(Kind(candidate.pool.lifecycle), target, candidate.labels_on[host])
        now = self._snapshot.now
        self.add(Runner("", candidate.name, host, spec, State.REGISTERING, now, now))

    def remove(self, runner: Runner) -> None:
        self._by_pool[runner.pool] -= 1
        self._by_target[runner.target].remove(runner)
        self._host_usage.count(runner, -1)
        self._answers.clear()

    def runners_of(self, target: Target) -> list[Runner]:
        return self._by_target.get(target, [])

    def have(self, candidate: PoolCandidate, target: Target) -> int:
        return sum(
            supplies(runner, candidate.name, candidate.pool) for runner in self.runners_of(target)
        )

    def target_blocker(self, candidate: PoolCandidate, target: Target) -> Wait | None:
        name, limit = candidate.name, candidate.pool.max_per_repo
        if limit and target.scope == "repo" and (have := self.have(candidate, target)) >= limit:
            reason = because("repo-max", pool=name, runners=have, limit=limit)
            return Wait(Cause.POOL_LIMIT, reason, name)
        backoff = self._snapshot.backoffs.get((name, target))
        if backoff and self._backing_off(backoff, name, target):
            return Wait(
                Cause.LAUNCH_FAILING, because("registration-failing", error=backoff.error), name
            )
        return None

    def host_for(self, candidate: PoolCandidate, *, waive_headroom: bool = False) -> str | Wait:
        """The first of the pool's hosts with room, or why there is none."""
        key = (candidate, waive_headroom)
        if key not in self._answers:
            self._answers[key] = self._pool_blocker(candidate) or self._first_host(
                candidate, waive_headroom
            )
        return self._answers[key]

    def _pool_blocker(self, candidate: PoolCandidate) -> Wait | None:
        name, limit, have = candidate.name, candidate.pool.max, self._by_pool[candidate.name]
        if limit is None or have < limit:
            return None
        return Wait(
            Cause.POOL_LIMIT, because("pool-max", pool=name, runners=have, limit=limit), name
        )

    def _first_host(self, candidate: PoolCandidate, waive_headroom: bool) -> str | Wait:
        blockers = []
        for host in candidate.labels_on:
            blocker = self._host_blocker(candidate.name, host, waive_headroom)
            if blocker is None:
                return self._trial_blocker(candidate.name, host) or host
            blockers.append(blocker)
        blockers.sort(key=lambda blocker: _MOST_TELLING.index(blocker.cause))
        parts = tuple(blocker.reason for blocker in blockers)
        return blockers[0]._replace(reason=because("every-host", parts=parts))

    def _host_blocker(self, pool: str, host: str, waive_headroom: bool) -> Wait | None:
        report = self._host_usage.reports[host]
        if down := self._host_usage.down[host]:
            return Wait(Cause.HOST_DOWN, because("host-down", host=host, parts=(down,)), pool)
        backoff = self._snapshot.backoffs.get((pool, host))
        if backoff and self._backing_off(backoff, pool, host):
            failures, error = backoff.failures, backoff.error
            reason = because("starts-failing", host=host, failures=failures, error=error)
            return Wait(Cause.LAUNCH_FAILING, reason, pool)
        shortages = _no_disk(host, report) if waive_headroom else self._host_usage.shortages(host)
        if shortages:
            return Wait(Cause.HOST_LIMIT, because("host-full", host=host, parts=shortages), pool)
        if report.preparing:
            reason = because("host-preparing", host=host, progress=report.preparing)
            return Wait(Cause.STARTING, reason, pool)
        return None

    def _trial_blocker(self, pool: str, host: str) -> Wait | None:
        """If runners cannot run there at all, a large matrix must not be the way to find out."""
        if not self._snapshot.hosts[host].untried or self._starting[host] < TRIAL_RUNNERS:
            return None
        return Wait(
            Cause.STARTING, because("host-on-trial", host=host, runners=TRIAL_RUNNERS), pool
        )

    def _backing_off(self, backoff: Backoff, pool: str, place: str | Target) -> bool:
        """When the pause is over, one launch tries the way before the others follow."""
        return not self._timers.passed(backoff.until) or any(
            runner.pool == pool
            and place in (runner.host, runner.target)
            and runner.created_at >= backoff.failed_at
            for runner in self._unproven
        )


def _no_disk(host: str, report: HostReport) -> tuple[Reason, ...]:
    """Not even for the runner's own folder."""
    free, needed = free_disk(report), report.runner_size
    return (because("disk-for-one", host=host, free=free, limit=needed),) if free < needed else ()
