"""Moving each of our runners through its state machine, and starting the steps that it asks for."""

from functools import partial

from app.backends.base import Instance
from app.model.reason import Reason
from app.model.runner import Kind, Runner, State
from app.scaler.backoffs import pause_after
from app.scaler.hosts import Link
from app.scaler.launcher import Launcher
from app.scaler.lifecycle import DEPRECATED_EXIT, Sight, Step, advance
from app.scaler.package import Packages
from app.scaler.pairing import stands_for_a_job
from app.scaler.parts import Parts
from app.scaler.remover import Remover
from app.scaler.spec import launch_spec
from app.status.wording import describe


class Supervisor:
    def __init__(self, parts: Parts, launcher: Launcher, packages: Packages) -> None:
        self._parts = parts
        self._launcher = launcher
        self._packages = packages
        self._remover = Remover(parts)
        self._cleaned: set[str] = set()
        self._crashes: dict[str, int] = {}  # of each persistent runner, in a row

    def tend(self) -> None:
        parts = self._parts
        for runner in list(parts.fleet.runners.values()):
            if runner.kind is not Kind.ADOPTED and not parts.chores.is_running(runner.key):
                self._tend(runner, parts.hosts.links.get(runner.host))
        present = parts.fleet.runners.keys()
        self._cleaned &= present
        self._crashes = {key: count for key, count in self._crashes.items() if key in present}

    def retire(self, runner: Runner, reason: Reason) -> None:
        """Carry out a plan's retirement, unless the runner has moved on since the snapshot."""
        current = self._parts.fleet.runners.get(runner.key)
        if current == runner and self._start(Step.RETIRE, runner):
            self._parts.enter(runner, State.RETIRING)
            self._parts.note("retire", runner, describe(reason))

    def _tend(self, runner: Runner, link: Link | None) -> None:
        parts = self._parts
        if link and not link.knows_about(runner.name):
            return
        kept = runner.is_standing or (runner.state is State.UNREGISTERED and not runner.leaving)
        if kept and not (link and link.process_backend):  # in case its host is configured again
            parts.enter(runner, State.OFFLINE if runner.is_standing else runner.state)
            return
        sight = self._sight(runner, link)
        outcome = advance(runner, sight)
        runner = outcome.runner
        parts.fleet.put(runner)
        if outcome.proven:
            self._proved(runner)
        if outcome.failure and sight.instance and link:
            self._failed(runner, outcome.failure, sight.instance, link)
        if runner.state is State.GONE and runner.last_job_at is None:
            parts.fleet.cancel_cooldown(runner)
        if runner.state is State.GONE and runner.key in self._cleaned:
            if not stands_for_a_job(runner, sight.now):
                parts.fleet.drop(runner.key)
        elif outcome.step:
            self._start(outcome.step, runner)

    def _sight(self, runner: Runner, link: Link | None) -> Sight:
        parts, settings = self._parts, self._parts.settings.current
        now, job = parts.clock.now(), parts.last_job_of(runner.name)
        if link is None:
            return Sight(now, None, job)
        pool = settings.pools.get(runner.pool or "")
        return Sight(
            now,
            link.instances.get(runner.name),
            job,
            paused=runner.draining or pool is None or parts.hosts.is_drained(link, settings),
            outdated=pool is not None and pool.recipe != runner.recipe,
            start_timeout=link.host.start_timeout,
        )

    def _proved(self, runner: Runner) -> None:
        if self._crashes.pop(runner.key, 0) and runner.kind is Kind.PERSISTENT:
            self._parts.backoffs.clear(runner.pool or "", runner.host)
        self._parts.backoffs.host_worked(runner)

    def _failed(self, runner: Runner, failure: str, instance: Instance, link: Link) -> None:
        self._launcher.failed(runner, failure)
        self._crashes[runner.key] = self._crashes.get(runner.key, 0) + 1
        self._parts.backoffs.host_failed(runner, self._parts.clock.now(), failure, instance.output)
        if instance.exit_code == DEPRECATED_EXIT:
            self._packages.expire(link)

    def _start(self, step: Step, runner: Runner) -> bool:
        match step:
            case Step.RETIRE:
                return self._parts.start(runner, "Retiring", partial(self._remover.retire, runner))
            case Step.HALT:
                return self._parts.start(runner, "Halting", partial(self._remover.halt, runner))
            case Step.RESTART:
                pause = pause_after(self._crashes.get(runner.key, 0))
                due = not 0 <= self._parts.clock.now() - runner.state_since < pause
                return due and self._parts.start(
                    runner, "Restarting", partial(self._restart, runner)
                )
            case Step.CLEAN | Step.TIDY:
                work = partial(self._clean, runner, registered=step is Step.CLEAN)
                return self._parts.start(runner, "Cleaning up after", work)

    async def _restart(self, runner: Runner) -> None:
        parts, link = self._parts, self._parts.hosts.link(runner.host)
        if pool := link.settings.pools.get(runner.pool or ""):
            await link.backend.start(
                launch_spec(runner, pool, link.settings, parts.demand.repos.directory)
            )
            parts.fleet.update(runner.key, recipe=pool.recipe)
            parts.enter(runner, State.STARTING)

    async def _clean(self, runner: Runner, *, registered: bool) -> None:
        await self._remover.clean(runner, registered=registered)
        self._cleaned.add(runner.key)
