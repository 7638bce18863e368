"""Gathers what is known of each runner, asks `reconcile` for its next step, and starts the step.

Begin reading at `reconcile_all`, which the scaler calls on every pass. Every changed row goes
through `_write`.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from app.clock import Clock, Signal
from app.demand import Demand
from app.model.decision import Verb
from app.model.directory import Certainty
from app.model.host import HostState
from app.model.instance import Adopted, Instance, Phase
from app.model.job import Job
from app.model.reason import Reason, because
from app.model.runner import UNKNOWN_TARGET, Event, EventCode, Runner, State, Step, Wanted
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.result import Launch
from app.planner.retirement import next_to_renew
from app.planner.spec import desired_spec, recovered_spec, spec_for, trust_for
from app.retry import RetryQueue, Task
from app.scaler.hosts.hosts import Hosts
from app.scaler.hosts.monitor import HostMonitor
from app.scaler.runners import found
from app.scaler.runners.backoffs import Backoffs
from app.scaler.runners.decide import reconcile
from app.scaler.runners.observe import RunnerObservation, has_run_there
from app.scaler.runners.outcomes import Outcome, after_step
from app.scaler.runners.registrations import Registrations
from app.scaler.runners.steps import ON_GITHUB, ON_HOST, Steps
from app.scaler.runners.twin import Twin
from app.settings import Settings
from app.settings.live import LiveSettings
from app.store.errors import StoreError
from app.store.fleet import Fleet


class RunnerController:
    def __init__(
        self,
        fleet: Fleet,
        steps: Steps,
        registrations: Registrations,
        twin: Twin,
        hosts: Hosts,
        demand: Demand,
        settings: LiveSettings,
        queue: RetryQueue,
        clock: Clock,
    ) -> None:
        self.fleet = fleet
        self.backoffs = Backoffs()
        self.changed = Signal()
        # Each listener is called with every new event of a runner.
        self.listeners: list[Callable[[Runner, Event], None]] = []
        # These hand-registered runners, listed by host, are registered where the App is not
        # installed.
        self.unplaced: dict[str, list[Adopted]] = {}
        self._steps = steps
        self._registrations = registrations
        self._twin = twin
        self._hosts = hosts
        self._demand = demand
        self._settings = settings
        self._queue = queue
        self._clock = clock
        # This maps each runner that is being launched to whether a person asked for it.
        self._launching: dict[str, bool] = {}
        self._acting: set[str] = set()  # These runners have a step under way.
        self._adopted: dict[str, Instance] = {}  # The keys are runner keys.
        steps.unconfirmed.update(fleet.runners)

    def launch(self, launch: Launch, at: float, by_hand: bool = False) -> Runner:
        """Add a runner's row and begin its launch. It counts against every limit from now on."""
        pool, host, target, repos = launch.pool, launch.host, launch.target, self._demand.repos
        settings = self._settings.current
        trust = trust_for(settings.pools[pool], target, repos.directory, repos.fork_policies)
        spec = spec_for(pool, host, target, launch.labels, settings, trust)
        name, exits = self.fleet.new_name(pool), self.backoffs.early_exits[pool, host]
        runner = Runner(name, pool, host, spec, State.REGISTERING, at, at, earlier_exits=exits)
        self._launching[name] = by_hand
        self._reconcile(runner.noted(at, launch.reason, Verb.LAUNCH, by_hand))
        return self.fleet.runners[runner.key]

    def want(self, key: str, wanted: Wanted, reason: Reason, by_hand: bool = False) -> None:
        runner = self.fleet.runners[key].wanting(wanted, self._clock.now(), reason, by_hand)
        self._write(replace(runner, stalls=runner.stalls + (wanted is Wanted.RESTARTED)))
        self.changed.send()

    def trial_worked(self, trial: Runner) -> None:
        """Clear the pool's launch back-off, and the restart back-off of its offline runners."""
        self.backoffs.current.pop((trial.pool or "", trial.host), None)
        for runner in list(self.fleet.runners.values()):
            if (runner.pool, runner.host, runner.state) == (trial.pool, trial.host, State.OFFLINE):
                self._write(runner.cleared(*Step))
        self.changed.send()

    def shift(self, seconds: float) -> None:
        self.backoffs.shift(seconds)
        for runner in list(self.fleet.runners.values()):
            self.fleet.put(runner.shifted(seconds))

    def reconcile_all(self) -> None:
        self._recover()
        self._adopt()
        runners = list(self.fleet.runners.values())
        turns = next_to_renew(each for each in runners if not self._hosts.is_down(each.host))
        for runner in runners:
            self._reconcile(runner, is_next_to_renew=runner.name in turns)
        self._registrations.news.clear()
        self.backoffs.forget_unused(self._settings.current, self._demand.repos.directory)

    def _reconcile(self, runner: Runner, is_next_to_renew: bool = False) -> None:
        settings, directory = self._settings.current, self._demand.repos.directory
        seen = self._observation(runner, settings, is_next_to_renew)
        if has_run_there(seen.instance) and runner.key in self._steps.unconfirmed:
            self._steps.unconfirmed.discard(runner.key)
            # Steps that were refused while the runner seemed to be another daemon's may now go on.
            failures, elsewhere = runner.failures.items(), because(EventCode.RUNS_ELSEWHERE)
            runner = runner.cleared(*(s for s, f in failures if f.reason == elsewhere))
        if runner.target == UNKNOWN_TARGET and seen.job:
            runner = replace(runner, spec=recovered_spec(runner, seen.job, settings, directory))
        runner, step = reconcile(runner, seen)
        self._write(runner)
        if step is Step.REPLACE and seen.desired:
            reason, pool = because("successor", runner=runner.name), runner.pool or ""
            launch = Launch(pool, runner.host, runner.target, seen.desired.labels, reason)
            self._write(replace(runner, successor=self.launch(launch, seen.now).name))
        elif step:
            self._acting.add(runner.key)
            work = partial(self._take, step, runner, seen.desired, settings)
            self._queue.add(Task(runner.key, f"{step} runner {runner.name}", work))

    def _observation(
        self, runner: Runner, settings: Settings, is_next_to_renew: bool
    ) -> RunnerObservation:
        key, monitor = runner.key, self._hosts.monitor_of(runner)
        host, repos = monitor.state if monitor else HostState(), self._demand.repos
        live = settings.autoscale == "live"
        instance, looked = self._instance_of(runner, monitor)
        job, finished_job = self._jobs_of(runner, instance)
        seen = RunnerObservation(
            now=self._clock.now(),
            desired=desired_spec(runner, settings, host, repos.directory, repos.fork_policies),
            host_is_drained=runner.host in self._hosts.drained
            or bool(monitor and monitor.is_former),
            instance=instance,
            looked=looked,
            listing=self._registrations.news.pop(key, None),
            job=job,
            finished_job=finished_job,
            jobs_read_at=self._jobs_read_at(runner),
            successor=self.fleet.runners.get(runner.successor or ""),
            autoscale_is_live=live,
            may_launch=key in self._launching and (live or self._launching[key]),
            registered=key in self._steps.registered,
            step_is_under_way=key in self._acting,
            is_next_to_renew=is_next_to_renew,
        )
        if monitor is None:
            return seen
        return seen._replace(
            host_seen_since=monitor.seen_since,
            start_timeout=monitor.host.start_timeout,
            finish_timeout=monitor.host.finish_timeout,
        )

    def _instance_of(
        self, runner: Runner, monitor: HostMonitor | None
    ) -> tuple[Instance | None, bool]:
        """Return what the runner's host shows of the runner, and whether that is up to date."""
        key, hosts = runner.key, self._hosts
        instance = self._adopted.get(key) or (monitor.instances.get(key) if monitor else None)
        if instance:
            is_located = True
        elif runner.kind is Lifecycle.ADOPTED:  # The runner's folder may turn up on a renamed host.
            is_located = hosts.all_answered and not hosts.is_down(runner.host)
        else:
            is_located = all(former.has_answered for former in hosts.former_named(runner.host))
        return instance, is_located and (monitor is None or monitor.knows_about(key))

    def _jobs_of(self, runner: Runner, instance: Instance | None) -> tuple[Job | None, Job | None]:
        """Return the job that GitHub says the runner is running, and the last job it finished."""
        work, repos = self._demand.work, self._demand.repos.directory.repos
        jobs = work.running_on(runner.name)
        if runner.kind is not Lifecycle.ADOPTED:
            return next(iter(jobs), None), work.last_finished_on(runner.name)
        # Adopted runners often share a name, so a job counts only if the host shows work too.
        if not (instance and instance.phase is Phase.WORKING):
            return None, None
        own = (j for j in jobs if j.repo_id in repos and runner.target in repos[j.repo_id].targets)
        return next(own, None), None

    def _jobs_read_at(self, runner: Runner) -> float:
        repos = self._demand.repos
        asked = repos.directory.repos_of(runner.target) if runner.job_is_unknown else ()
        polls = [repos.coverage[repo.id] for repo in asked if repo.id in repos.coverage]
        whole = polls and all(poll.certainty is Certainty.COMPLETE for poll in polls)
        return min(poll.read_at for poll in polls) if whole else -math.inf

    async def _take(
        self, step: Step, runner: Runner, desired: RunnerSpec | None, settings: Settings
    ) -> None:
        if step is Step.FORGET:
            if runner.kind is not Lifecycle.ADOPTED:
                await self._steps.keep_logs(runner, None)
            self.fleet.drop(runner.key)
            self._steps.unconfirmed.discard(runner.key)
        else:
            with self._hosts.changing(runner) if step in ON_HOST else nullcontext():
                outcome = await self._store_intent(step)
                outcome = outcome or await self._steps.take(step, runner, desired, settings)
            latest = self.fleet.runners[runner.key]
            self._write(after_step(latest, step, outcome, self._clock.now()))
        self._acting.discard(runner.key)
        if step is Step.REGISTER:  # A job is waiting, so the runner starts before the next pass.
            self._reconcile(self.fleet.runners[runner.key])
        self.changed.send()

    async def _store_intent(self, step: Step) -> Outcome | None:
        """Save the rows before a step that changes GitHub, so that a crash cannot hide the change.

        If saving fails, only a registration is called off. The other steps go on, because removing
        runners is how a full disk gets room.
        """
        try:
            if step in ON_GITHUB:
                await self.fleet.flush()
        except StoreError as error:
            return Outcome(because("unsaved", error=str(error))) if step is Step.REGISTER else None
        return None

    def _write(self, runner: Runner) -> None:
        before = self.fleet.runners.get(runner.key)
        self.backoffs.follow(before or runner, runner, self._clock.now())
        if runner is not before and runner != before:
            self.fleet.put(runner)
            told = {id(event) for event in before.events} if before else set()
            for event in (event for event in runner.events if id(event) not in told):
                for listener in self.listeners:
                    listener(runner, event)
        if runner.state is not State.REGISTERING:
            self._launching.pop(runner.name, None)
            self._steps.registered.pop(runner.name, None)

    def _recover(self) -> None:
        """Make a row for each runner of ours that a host shows and the database has lost.

        A runner that appears while we watch its host was not lost. A twin, which is another daemon
        with this installation's id, has started it.
        """
        for monitor in self._hosts.all:
            for name, instance in monitor.instances.items():
                if name in self.fleet.runners or not monitor.knows_about(name):
                    continue
                has_appeared = name not in monitor.first_listed and not self.fleet.has_had(name)
                if has_appeared and instance.phase is not Phase.EXITED:
                    self._twin.has_started(name)
                elif not self._twin.runner:
                    pool = self.fleet.pool_of(name, self._settings.current.pools)
                    host, now = monitor.config.name, self._clock.now()
                    self._write(found.recovered(instance, pool, host, now))
        for runner in list(self.fleet.runners.values()) if self._twin.runner else ():
            if runner.target == UNKNOWN_TARGET and runner.key not in self._acting:
                self.fleet.drop(runner.key)

    def _adopt(self) -> None:
        """Make a row for each hand-registered runner that a host shows, and note its instance."""
        monitors, directory = self._hosts.monitors, self._demand.repos.directory
        rows = [
            runner for runner in self.fleet.runners.values() if runner.kind is Lifecycle.ADOPTED
        ]
        # The rows of a host that has been renamed go to whichever host has their folders.
        known = {(r.host if r.host in monitors else None, r.folder): r for r in rows}
        folders = [(host, one) for host, m in monitors.items() for one in m.adoptions.runners]
        # Old copies of a runner's folder give the same key. The folder in use sorts last, and wins.
        folders.sort(key=lambda each: (each[1].working, each[1].listening, each[1].created_at))
        present, self.unplaced = {}, {}
        for host, one in folders:
            row = known.get((host, one.folder)) or known.get((None, one.folder))
            if runner := found.adopted(one, host, row, directory, self._clock.now()):
                present[runner.key] = runner, found.instance_of(one)
            else:
                self.unplaced.setdefault(host, []).append(one)
        earlier, self._adopted = self._adopted, {}
        for key, (runner, instance) in present.items():
            self._adopted[key] = instance
            self._write(runner)
            if key not in earlier or earlier[key].listened != instance.listened:
                self._registrations.hurry(runner.target)
