"""Whether one more runner of a pool fits, and on which host: limits, back-off and the gate."""

from collections import Counter

from app.model.labels import folded
from app.model.roster import Target
from app.model.runner import Kind, Runner, State
from app.model.units import counted
from app.planner.gate import Refusal, Room, short_of_disk
from app.planner.matching import Offer
from app.planner.result import Cause, Wait
from app.planner.snapshot import Backoff, Snapshot
from app.planner.timers import Timers
from app.planner.trust import NOTHING_TO_DO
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


class Vacancies:
    def __init__(self, snapshot: Snapshot, room: Room, timers: Timers) -> None:
        self._snapshot = snapshot
        self._room = room
        self._timers = timers
        self._by_pool: Counter[str | None] = Counter()
        self._starting: Counter[str] = Counter()  # by host
        self._by_target: dict[Target, list[Runner]] = {}
        self._unproven: list[Runner] = []
        self._answers: dict[object, str | Wait] = {}
        self.runners = [runner for runner in snapshot.runners if self._holds_a_place(runner)]
        for runner in self.runners:
            self._track(runner)

    def _holds_a_place(self, runner: Runner) -> bool:
        """One that only a dead host could finish removing must not keep its pool from the rest."""
        if runner.leaving or runner.state is State.RETIRING:
            host = self._snapshot.hosts.get(runner.host)
            if host and host.problem:
                return False
        return runner.state not in _HOLD_NO_PLACE

    def is_up(self, host: str) -> bool:
        return host in self._room.down and not self._room.down[host]

    def _track(self, runner: Runner) -> None:
        self._by_pool[runner.pool] += 1
        if runner.state in _ON_THEIR_WAY:
            self._starting[runner.host] += 1
        self._by_target.setdefault(runner.target, []).append(runner)
        if self._snapshot.backoffs and runner.can_take_a_job:
            self._unproven.append(runner)

    def add(self, runner: Runner) -> None:
        self._track(runner)
        self._room.count(runner)
        self._answers.clear()

    def reserve(self, offer: Offer, host: str, target: Target) -> None:
        """Count a runner that is only planned."""
        kind, labels, now = Kind(offer.pool.lifecycle), offer.labels_on[host], self._snapshot.now
        self.add(Runner("", kind, offer.name, host, target, labels, State.REGISTERING, now, now))

    def remove(self, runner: Runner) -> None:
        self._by_pool[runner.pool] -= 1
        self._by_target[runner.target].remove(runner)
        self._room.count(runner, -1)
        self._answers.clear()

    def runners_of(self, target: Target) -> list[Runner]:
        return self._by_target.get(target, [])

    def have(self, offer: Offer, target: Target) -> int:
        return sum(supplies(runner, offer.name, offer.pool) for runner in self.runners_of(target))

    def target_bar(self, offer: Offer, target: Target) -> Wait | None:
        name, limit = offer.name, offer.pool.max_per_repo
        if limit and target.scope == "repo" and (have := self.have(offer, target)) >= limit:
            detail = (
                f"This repo has {counted(have, 'runner')} of pool {name}; its limit is {limit}."
            )
            return Wait(Cause.POOL_LIMIT, detail, f"Raise pools.{name}.max_per_repo.", name)
        backoff = self._snapshot.backoffs.get((name, target))
        if backoff and self._backing_off(backoff, name, target):
            detail = f"GitHub did not register a runner: {backoff.error}"
            return Wait(Cause.LAUNCH_FAILING, detail, "It is retried by itself.", name)
        return None

    def host_for(self, offer: Offer, *, waive_headroom: bool = False) -> str | Wait:
        """The first of the offer's hosts with room, or why there is none."""
        key = (offer, waive_headroom)
        if key not in self._answers:
            self._answers[key] = self._pool_bar(offer) or self._first_host(offer, waive_headroom)
        return self._answers[key]

    def _pool_bar(self, offer: Offer) -> Wait | None:
        name, limit, have = offer.name, offer.pool.max, self._by_pool[offer.name]
        if limit is None or have < limit:
            return None
        detail = f"Pool {name} has {counted(have, 'runner')}; its limit is {limit}."
        return Wait(Cause.POOL_LIMIT, detail, f"Wait for one, or raise pools.{name}.max.", name)

    def _first_host(self, offer: Offer, waive_headroom: bool) -> str | Wait:
        bars = []
        for host in offer.labels_on:
            bar = self._host_bar(offer.name, host, waive_headroom)
            if bar is None:
                return self._trial_bar(offer.name, host) or host
            bars.append(bar)
        bars.sort(key=lambda bar: _MOST_TELLING.index(bar.cause))
        return bars[0]._replace(detail=" ".join(bar.detail for bar in bars))

    def _host_bar(self, pool: str, host: str, waive_headroom: bool) -> Wait | None:
        report = self._room.reports[host]
        if down := self._room.down[host]:
            state = self._snapshot.hosts.get(host)
            command = f"hosts resume {host}" if state and state.drained else "doctor"
            detail = f"Host {host} takes no runners: {down.rstrip('.')}."
            return Wait(Cause.HOST_DOWN, detail, f"Run `stablehand {command}`.", pool)
        backoff = self._snapshot.backoffs.get((pool, host))
        if backoff and self._backing_off(backoff, pool, host):
            detail = f"On {host}, {counted(backoff.failures, 'start')} failed: {backoff.error}"
            step = "It is retried by itself. The Runners page has the runner's last output."
            return Wait(Cause.LAUNCH_FAILING, detail, step, pool)
        if waive_headroom:
            refusals = [
                r._replace(setting=None) for r in short_of_disk(report, report.runner_size, 0)
            ]
        else:
            refusals = self._room.refusals(host)
        if refusals:
            detail = f"Host {host} is full: {'; '.join(r.text.rstrip('.') for r in refusals)}."
            return Wait(Cause.HOST_LIMIT, detail, _next_step(host, refusals), pool)
        if report.preparing:
            detail = f"Host {host} is getting ready: {report.preparing.rstrip('.')}."
            return Wait(Cause.STARTING, detail, NOTHING_TO_DO, pool)
        return None

    def _trial_bar(self, pool: str, host: str) -> Wait | None:
        """If runners cannot run there at all, a large matrix must not be the way to find out."""
        if not self._snapshot.hosts[host].untried or self._starting[host] < TRIAL_RUNNERS:
            return None
        detail = f"The first {TRIAL_RUNNERS} runners are starting on {host}. The rest follow them."
        return Wait(Cause.STARTING, detail, NOTHING_TO_DO, pool)

    def _backing_off(self, backoff: Backoff, pool: str, place: str | Target) -> bool:
        """When the pause is over, one launch tries the way before the others follow."""
        return not self._timers.passed(backoff.until) or any(
            runner.pool == pool
            and place in (runner.host, runner.target)
            and runner.created_at >= backoff.failed_at
            for runner in self._unproven
        )


def _next_step(host: str, refusals: list[Refusal]) -> str:
    settings = [refusal.setting for refusal in refusals]
    if "min_free_disk" in settings:
        return f"Free some disk on {host}, or lower hosts.{host}.min_free_disk."
    if None in settings:
        return f"Put that right on {host}, or add a host."
    if settings[0] in ("ceiling", "max_runners", "gpus"):
        return f"Wait for a job to end, add a host, or raise hosts.{host}.{settings[0]}."
    return f"Wait for {host} to calm down, or add a host. The limit is hosts.{host}.{settings[0]}."
