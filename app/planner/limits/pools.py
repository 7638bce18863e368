"""Whether one more runner of a pool fits, by the pool's limits, its back-offs and its hosts."""

from collections import Counter
from functools import lru_cache

from app.model.directory import Target
from app.model.labels import folded
from app.model.reason import because
from app.model.runner import Runner, State
from app.model.spec import Kind, RunnerSpec
from app.planner.limits.failures import LaunchFailures
from app.planner.limits.gate import HostUsage, is_presumed_dead
from app.planner.limits.hosts import HostChooser
from app.planner.limits.sizes import Place
from app.planner.result import Cause, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Pool

TRIAL_RUNNERS = 8
_ON_THEIR_WAY = (State.REGISTERING, State.STARTING)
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
        self.usage = host_usage
        self._by_pool: Counter[str | None] = Counter()
        self._starting: Counter[str] = Counter()  # by host
        self._by_target: dict[Target, list[Runner]] = {}
        self._failures = LaunchFailures(snapshot, timers)
        self.hosts = HostChooser(snapshot, host_usage, self._failures)
        self.runners = [
            runner
            for runner in snapshot.runners
            if runner.state not in _HOLD_NO_PLACE and not is_presumed_dead(runner, snapshot)
        ]
        for runner in self.runners:
            self._track(runner)

    def is_up(self, host: str) -> bool:
        return host in self.usage.down and not self.usage.down[host]

    def _track(self, runner: Runner) -> None:
        self._by_pool[runner.pool] += 1
        if runner.state in _ON_THEIR_WAY:
            self._starting[runner.host] += 1
        self._by_target.setdefault(runner.target, []).append(runner)
        self._failures.track(runner)

    def add(self, runner: Runner) -> None:
        self._track(runner)
        self.usage.count(runner)
        self.hosts.forget()

    def reserve(self, candidate: PoolCandidate, place: Place) -> None:
        """Count a runner that is only planned."""
        spec = RunnerSpec(Kind(candidate.pool.lifecycle), place.target, place.labels)
        now = self._snapshot.now
        self.add(Runner("", candidate.name, place.host, spec, State.REGISTERING, now, now))

    def remove(self, runner: Runner) -> None:
        self._by_pool[runner.pool] -= 1
        self._by_target[runner.target].remove(runner)
        self.usage.count(runner, -1)
        self.hosts.forget()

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
        return self._failures.on_github(name, target)

    def place_for(
        self,
        candidate: PoolCandidate,
        target: Target,
        group: JobGroup | None = None,
        *,
        waive_headroom: bool = False,
    ) -> Place | Wait:
        """Where a runner for `group`, or for any job, can start, or why nowhere."""
        name, limit = candidate.name, candidate.pool.max
        if limit is not None and (have := self._by_pool[name]) >= limit:
            return _at_its_max(name, have, limit)
        place = self.hosts.choose(candidate, target, group, waive_headroom)
        if isinstance(place, Wait):
            return place
        return self._trial_blocker(name, place.host) or place

    def _trial_blocker(self, pool: str, host: str) -> Wait | None:
        """If runners cannot run there at all, a large matrix must not be the way to find out."""
        if not self._snapshot.hosts[host].untried or self._starting[host] < TRIAL_RUNNERS:
            return None
        return Wait(
            Cause.STARTING, because("host-on-trial", host=host, runners=TRIAL_RUNNERS), pool
        )


@lru_cache(maxsize=256)  # a long queue asks for the same one many times
def _at_its_max(pool: str, runners: int, limit: int) -> Wait:
    return Wait(
        Cause.POOL_LIMIT, because("pool-max", pool=pool, runners=runners, limit=limit), pool
    )
