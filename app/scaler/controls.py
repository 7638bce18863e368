"""The actions that a person can ask for. Only a person can override the gate or end a job."""

from collections.abc import Callable, Collection

from app.clock import Clock
from app.model.decision import Verb
from app.model.directory import Target
from app.model.labels import distinct, read_only
from app.model.reason import Reason, because
from app.model.runner import EventCode, Presence, Runner, State, Step, Wanted
from app.model.spec import Lifecycle
from app.planner.by_hand import launch_by_hand, served_targets
from app.planner.result import Wait
from app.planner.snapshot import Snapshot
from app.retry import RetryableError
from app.scaler.hosts.hosts import Hosts
from app.scaler.hosts.packages import Packages
from app.scaler.runners.controller import RunnerController
from app.settings.layers import did_you_mean
from app.settings.live import LiveSettings
from app.store.supply import SupplyStore

POLL_INTERVAL = 0.1


class Refused(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Unknown(Refused):
    """The request names a pool, host, target or runner that does not exist."""


class Controls:
    def __init__(
        self,
        runners: RunnerController,
        hosts: Hosts,
        packages: Packages,
        snapshot: Callable[[], Snapshot],
        store: SupplyStore,
        settings: LiveSettings,
        clock: Clock,
    ) -> None:
        self._runners = runners
        self._rows = runners.fleet.runners
        self._hosts = hosts
        self._packages = packages
        self._snapshot = snapshot
        self._store = store
        self._settings = settings
        self._clock = clock

    async def add_runner(
        self, pool: str, target_name: str, host: str | None = None, force: bool = False
    ) -> Runner:
        target = self._snapshot().directory.target_named(target_name.strip())
        if target is None:
            raise Unknown(because("no-such-target", target=target_name))
        return await self._until_past(await self._add(pool, target, host, force), State.REGISTERING)

    async def try_launch(self, pool: str) -> Reason:
        """Start one real runner as a trial, and remove it once it listens.

        If the pool's launches have been failing on a host or for a target, the trial goes there.
        """
        _check("pool", pool, self._settings.current.pools)
        failing = self._runners.backoffs.places_of(pool)
        host = next((place for place in failing if isinstance(place, str)), None)
        served = served_targets(pool, self._snapshot(), self._settings.current)
        target = next((place for place in failing if isinstance(place, Target)), next(served, None))
        if target is None:
            raise Refused(because("serves-nobody", pool=pool))
        began, runner = self._clock.monotonic(), await self._add(pool, target, host, force=False)
        try:
            await self._until_past(runner, State.REGISTERING, State.STARTING)
        finally:
            if runner.key in self._rows and not self._rows[runner.key].leaving:
                await self._want(runner, Wanted.REMOVED, because("trial-over"))
        self._runners.trial_worked(runner)
        took = self._clock.monotonic() - began
        return because("trial-worked", runner=runner.name, host=runner.host, seconds=took)

    async def remove_runner(self, key: str, force: bool = False) -> Reason:
        runner = self._runner(key)
        busy, name = runner.state is State.BUSY, runner.name
        if runner.kind is Lifecycle.ADOPTED:
            return await self._remove_adopted(runner, force)
        if force:
            await self._want(runner, Wanted.KILLED, because(EventCode.FORCED_OUT))
            if self._hosts.monitor_of(self._runners.fleet.latest(runner)) is None:
                return because("given-up", runner=name, host=runner.host)
            jobs = (job for job in self._snapshot().jobs if job.id == runner.running_job_id)
            if job := next(jobs, None):
                return because("being-killed-with", runner=name, id=job.id, job=job.name)
            return because("being-killed" if busy else "being-removed", runner=name)
        if runner.wanted is not Wanted.KILLED:
            await self._want(runner, Wanted.REMOVED, because("asked-to-go"))
        reason = because("removed-after-job" if busy else "being-removed", runner=name)
        return _with_caveat(reason, runner)

    async def drain_runner(self, key: str) -> Reason:
        runner = self._own_runner(key, "stop")
        if runner.kind is Lifecycle.EPHEMERAL or runner.leaving:
            return await self.remove_runner(runner.key)
        await self._want(runner, Wanted.DRAINED, because("asked-to-drain"))
        return _with_caveat(because("draining", runner=runner.name), runner)

    async def resume_runner(self, key: str) -> Reason:
        runner = self._own_runner(key, "start")
        if runner.leaving or runner.state in (State.UNREGISTERED, State.GONE):
            code = "cannot-resume-leaving" if runner.leaving else "cannot-resume-unregistered"
            raise Refused(because(code, runner=runner.name))
        await self._want(runner, Wanted.RUNNING, because("asked-to-resume"))
        return because("resumed-paused" if runner.paused else "resumed", runner=runner.name)

    async def drain_host(self, name: str) -> Reason:
        _check("host", name, self._settings.current.hosts)
        await self._store.set_drained(name, True)
        self._hosts.drained.add(name)
        self._runners.changed.send()
        reason = because("host-draining", host=name)
        adopted = self._hosts.monitors[name].adoptions.runners
        if folders := tuple(one.folder for one in adopted if one.listening):
            reason = because("adopted-go-on", what=reason, runners=len(folders), folders=folders)
        return _with_caveat(reason, *(each for each in self._rows.values() if each.host == name))

    async def resume_host(self, name: str) -> Reason:
        _check("host", name, self._settings.current.hosts)
        await self._store.set_drained(name, False)
        self._hosts.drained.discard(name)
        self._runners.changed.send()
        return because("host-resumed", host=name)

    def forget_host(self, name: str) -> Reason:
        if name in self._settings.current.hosts and not self._hosts.former_named(name):
            raise Refused(because("host-not-former", host=name))
        _check("former host", name, [each.config.name for each in self._hosts.former])
        self._hosts.forget(name)
        self._runners.changed.send()
        return because("host-forgotten", host=name)

    async def _add(self, pool: str, target: Target, host: str | None, force: bool) -> Runner:
        while True:
            snapshot, settings = self._snapshot(), self._settings.current
            _check("pool", pool, settings.pools)  # The settings can change while this loop waits.
            if host is not None:
                _check("host", host, settings.hosts)
            launch = launch_by_hand(pool, target, host, force, snapshot, settings)
            if isinstance(launch, Wait):
                if all(state.heartbeat_at or state.problem for state in snapshot.hosts.values()):
                    raise Refused(launch.reason)
                # A new host has yet to give its first answer.
                await self._clock.sleep(POLL_INTERVAL)
            elif self._hosts.monitors[launch.host].state.report.preparing:
                await self._prepare(launch.host)
            else:
                return self._runners.launch(launch, snapshot.now, by_hand=True)

    async def _prepare(self, host: str) -> None:
        monitor = self._hosts.monitors[host]
        try:
            await self._packages.refresh(host)
        except RetryableError as error:
            raise Refused(because("error", error=str(error))) from None
        if progress := monitor.state.report.preparing:
            raise Refused(because("host-preparing", host=host, progress=progress))

    async def _until_past(self, runner: Runner, *states: State) -> Runner:
        while runner.state in states and not runner.failures and runner.key in self._rows:
            await self._clock.sleep(POLL_INTERVAL)
            runner = self._runners.fleet.latest(runner)
        if failure := runner.failures.get(Step.REGISTER) or runner.failures.get(Step.START):
            raise Refused(failure.reason)
        if runner.state is State.GONE and runner.last_job_at is None:
            raise Refused(next(event.reason for event in reversed(runner.events) if event.verb))
        return runner

    async def _remove_adopted(self, runner: Runner, force: bool) -> Reason:
        """Ask the reconciler to deregister an adopted runner, and wait for the result."""
        busy = because("adopted-busy", runner=runner.name)
        if force:
            await self._want(runner, Wanted.KILLED, because(EventCode.FORCED_OUT))
        elif runner.state is State.BUSY:
            raise Refused(busy)
        else:
            await self._want(runner, Wanted.RETIRED, because("asked-to-go"))
        while (runner := self._runners.fleet.latest(runner)).leaving and runner.key in self._rows:
            await self._clock.sleep(POLL_INTERVAL)
        last = next(event for event in reversed(runner.events) if event.verb)
        code = "adopted-killed" if force else "adopted-deregistered"
        if force and last.reason.code == EventCode.STILL_BUSY:
            code = "adopted-killed-registered"
        elif last.verb == Verb.FAIL:
            raise Refused(last.reason)
        elif runner.presence is not Presence.ABSENT:
            raise Refused(
                busy if runner.key in self._rows else because("no-such-runner", runner=runner.name)
            )
        return because(code, runner=runner.name, folder=runner.folder)

    async def _want(self, runner: Runner, wanted: Wanted, reason: Reason) -> None:
        self._runners.want(runner.key, wanted, reason, by_hand=True)
        await self._runners.fleet.flush()

    def _runner(self, key: str) -> Runner:
        found = [self._rows[key]] if key in self._rows else []
        found = found or [runner for runner in self._rows.values() if runner.name == key]
        if not found:
            raise Unknown(because("no-such-runner", runner=key))
        if len(found) > 1:
            raise Refused(because("name-not-unique", keys=tuple(runner.key for runner in found)))
        return found[0]

    def _own_runner(self, key: str, verb: str) -> Runner:
        runner = self._runner(key)
        if runner.kind is Lifecycle.ADOPTED:
            raise Refused(because("not-ours", runner=runner.name, verb=verb, folder=runner.folder))
        return runner


def _with_caveat(reason: Reason, *runners: Runner) -> Reason:
    """Add a warning if jobs can still reach a busy runner through its default labels.

    GitHub lets nobody take those labels off a runner.
    """
    busy = (r for r in runners if r.kind is Lifecycle.PERSISTENT and r.state is State.BUSY)
    labels = distinct(label for runner in busy for label in read_only(runner.labels))
    return because("still-reachable", what=reason, labels=labels) if labels else reason


def _check(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise Unknown(
            because("no-such-name", what=what, name=name, hint=did_you_mean(name, known) or ".")
        )
