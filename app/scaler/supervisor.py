"""Moving each of our runners through its state machine, and starting the steps that it asks for."""

from functools import partial

from app.backends.base import Instance, Phase
from app.model.runner import Kind, Runner, State
from app.scaler.backoffs import pause_after
from app.scaler.hosts import Link
from app.scaler.launcher import Launcher
from app.scaler.lifecycle import DEPRECATED_EXIT, Outcome, Sight, Step, advance
from app.scaler.package import Packages
from app.scaler.parts import Parts
from app.scaler.remover import Remover
from app.scaler.spec import launch_spec

WEBHOOK_PATIENCE = 1.0  # before asking the poller which job a runner took
UNLEARNED_LIMIT = 60.0  # after which a finished runner no longer stands for a queued job


class Supervisor:
    def __init__(self, parts: Parts, launcher: Launcher, packages: Packages) -> None:
        self._parts = parts
        self._launcher = launcher
        self._packages = packages
        self._remover = Remover(parts)
        self._cleaned: set[str] = set()
        self._asked: dict[str, float] = {}  # the `last_job_at` that the poller was asked about
        self._crashes: dict[str, int] = {}  # of each persistent runner, in a row

    def tend(self) -> None:
        parts = self._parts
        for runner in list(parts.fleet.runners.values()):
            if runner.kind is not Kind.ADOPTED and not parts.chores.is_running(runner.key):
                self._tend(runner, parts.hosts.links.get(runner.host))
        for runner in parts.fleet.runners.values():
            self._ask_which_job(runner)
        for link in parts.hosts.links.values():
            self._stop_strays(link)
        self._forget_the_gone()

    def retire(self, runner: Runner, reason: str) -> None:
        """Carry out a plan's retirement, unless the runner has moved on since the snapshot."""
        current = self._parts.fleet.runners.get(runner.key)
        if current == runner and self._start(Step.RETIRE, runner):
            self._parts.enter(runner, State.RETIRING)
            self._parts.note("retire", runner, reason)

    def _tend(self, runner: Runner, link: Link | None) -> None:
        if link is None and runner.kind is Kind.PERSISTENT and not runner.leaving:
            self._parts.enter(runner, State.OFFLINE)  # kept, in case its host is configured again
            return
        if link and not link.knows_about(runner.name):
            return
        sight = self._sight(runner, link)
        outcome = advance(runner, sight)
        self._parts.fleet.put(outcome.runner)
        self._judge_launch(outcome, sight.instance, link)
        if runner.key in self._cleaned and outcome.runner.state is State.GONE:
            self._drop_once_learned(outcome.runner)
        elif outcome.step:
            self._start(outcome.step, outcome.runner)

    def _sight(self, runner: Runner, link: Link | None) -> Sight:
        parts, settings = self._parts, self._parts.settings.current
        now, job = parts.clock.now(), parts.demand.last_job_of(runner.name)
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

    def _judge_launch(self, outcome: Outcome, instance: Instance | None, link: Link | None) -> None:
        runner, parts = outcome.runner, self._parts
        pool = runner.pool or ""
        backoff = parts.backoffs.current.get((pool, runner.host))
        if outcome.proven:
            self._crashes.pop(runner.key, None)
            # An old runner that idles happily says nothing about new launches.
            if backoff and runner.state_since >= backoff.failed_at:
                parts.backoffs.clear(pool, runner.host)
        if outcome.failure and instance:
            self._launcher.failed(runner, outcome.failure)
            self._crashes[runner.key] = self._crashes.get(runner.key, 0) + 1
            now = parts.clock.now()
            parts.backoffs.host_failed(pool, runner.host, now, outcome.failure, instance.output)
            if link and instance.exit_code == DEPRECATED_EXIT:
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
            await link.backend.start(launch_spec(runner, pool, link.settings, parts.demand.roster))
            parts.fleet.update(runner.key, recipe=pool.recipe)
            parts.enter(runner, State.STARTING)

    async def _clean(self, runner: Runner, *, registered: bool) -> None:
        await self._remover.clean(runner, registered=registered)
        self._cleaned.add(runner.key)

    def _drop_once_learned(self, runner: Runner) -> None:
        """Until we learn which job it ran, that job may still read as queued."""
        unlearned = runner.last_job_at is not None and runner.job_id is None
        if not unlearned or abs(self._parts.clock.now() - runner.state_since) > UNLEARNED_LIMIT:
            self._parts.fleet.drop(runner.key)

    def _ask_which_job(self, runner: Runner) -> None:
        demand, taken_at = self._parts.demand, runner.last_job_at
        if taken_at is None or runner.job_id or self._asked.get(runner.key) == taken_at:
            return
        patience = WEBHOOK_PATIENCE if self._parts.settings.credentials.webhook_secret else 0
        if (
            runner.state in (State.BUSY, State.GONE)
            and self._parts.clock.now() >= taken_at + patience
        ):
            self._asked[runner.key] = taken_at
            waiting = {job.repo_id for job in demand.jobs.values()}
            for repo in demand.roster.repos_of(runner.target):
                if repo.id in waiting or runner.target.scope == "repo":
                    demand.request_poll(repo.id)

    def _stop_strays(self, link: Link) -> None:
        """Instances that are marked as this installation's, but that no runner accounts for."""
        for name, instance in link.instances.items():
            stray = name not in self._parts.fleet.runners and link.knows_about(name)
            if stray and instance.phase is not Phase.WORKING:
                doing = f"Removing stray runner {name}"
                self._parts.chores.start(name, doing, partial(self._stop_stray, link, name))

    async def _stop_stray(self, link: Link, name: str) -> None:
        try:
            working = {i.name for i in await link.backend.instances() if i.phase is Phase.WORKING}
            if name not in working:
                await link.backend.stop(name)
        finally:
            link.touched(name)

    def _forget_the_gone(self) -> None:
        present = self._parts.fleet.runners.keys()
        self._cleaned &= present
        self._asked = {key: at for key, at in self._asked.items() if key in present}
        self._crashes = {key: count for key, count in self._crashes.items() if key in present}
