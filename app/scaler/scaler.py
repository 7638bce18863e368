"""The loop that reconciles, plans and acts, on each change and on a timer.

The loop never waits for GitHub or a host. Such calls go to the retry queue.
"""

import asyncio
import logging
from collections.abc import Callable

from app.clock import Clock, DutyCycle, Signal
from app.demand import Demand
from app.github.client import GitHub
from app.model.reason import because
from app.model.runner import Wanted
from app.planner import Plan, Snapshot, plan
from app.planner.runner_groups import groups_by_pool
from app.planner.snapshot import PlannerState
from app.planner.unmatched import unmatched_targets
from app.retry import RetryQueue, Task
from app.scaler.hosts.hosts import Hosts
from app.scaler.hosts.packages import Packages
from app.scaler.runners.controller import RunnerController
from app.scaler.runners.registrations import Registrations
from app.scaler.sizes import RunnerSizes
from app.scaler.snapshot import activity_of, host_state, without_a_package
from app.settings import Settings
from app.settings.live import LiveSettings
from app.store.fleet import Fleet
from app.store.supply import SupplyStore

log = logging.getLogger(__name__)

TICK = 5.0
BUSY_TICK = 1.0  # This replaces TICK while a runner has a deadline or a retry ahead.
# A queue this long is planned in a thread, so that webhooks are answered meanwhile.
LARGE_QUEUE = 500
LONGEST_REST = 2.0  # This caps the rest after a pass that a frozen or swapping machine made slow.
CLOCK_JUMP = 5.0
SKEW_NOISE = 2.0  # GitHub's clock is read in whole seconds, so a smaller skew is ignored.

# This adds what was learned from past jobs to a snapshot.
Advise = Callable[[Snapshot, Settings], Snapshot]


class Scaler:
    def __init__(
        self,
        fleet: Fleet,
        runners: RunnerController,
        registrations: Registrations,
        hosts: Hosts,
        packages: Packages,
        store: SupplyStore,
        demand: Demand,
        github: GitHub,
        advise: Advise,
        settings: LiveSettings,
        queue: RetryQueue,
        clock: Clock,
    ) -> None:
        self.wake = asyncio.Event()  # Set this to have another plan made.
        self.changed = Signal()
        self.progress_at = clock.monotonic()
        self._fleet = fleet
        self._runners = runners
        self._registrations = registrations
        self._hosts = hosts
        self._packages = packages
        self._store = store
        self._demand = demand
        self._github = github
        self._advise = advise
        self._settings = settings
        self._queue = queue
        self._clock = clock
        self._state = PlannerState(grown_at=store.grown_at)
        self.sizes = RunnerSizes()
        self._planned = asyncio.Event()
        self._clock_offset = clock.now() - clock.monotonic()
        runners.backoffs.restore(store.backoffs)
        runners.listeners.append(packages.runner_event)
        self._follow_hosts()
        # A person's request may name a new host before the next pass.
        settings.changed.connect(self._follow_hosts)
        self.snapshot, self.plan = self.take_snapshot(), Plan()
        for signal in (demand.changed, settings.changed, hosts.looked, runners.changed):
            signal.connect(self.wake.set)

    async def settled(self) -> None:
        """Wait for the plan to catch up with the store, unless the queue is too large for that."""
        if self.wake.is_set() and len(self._demand.work.jobs) < LARGE_QUEUE:
            await self._planned.wait()

    async def run(self) -> None:
        duty = DutyCycle(self._clock, LONGEST_REST)
        while True:
            began = self._clock.monotonic()
            await self._pass()
            self.progress_at = self._clock.monotonic()
            await duty.rest(began)
            await self._clock.wait(self.wake, self._time_to_next_pass())

    async def _pass(self) -> None:
        self._follow_the_clock()
        self._follow_hosts()
        self._runners.reconcile_all()
        snapshot, settings = self.take_snapshot(), self._settings.current
        if len(snapshot.jobs) < LARGE_QUEUE:
            result = plan(snapshot, settings)
        else:
            result = await asyncio.to_thread(plan, snapshot, settings)
        if settings is self._settings.current and not self._overtaken(snapshot):
            self._carry_out(result, snapshot, settings)
        self._resize(result, earlier=self.snapshot)
        self.snapshot, self.plan = snapshot, result
        self._keep_fresh()
        self._planned.set()
        self._planned.clear()
        self.changed.send()

    def _follow_hosts(self) -> None:
        settings = self._settings
        # A daemon that has started without its config file must not take that for "no hosts".
        is_configured = bool(settings.layers.file or settings.current.github.app_id)
        self._hosts.follow(settings.current, settings.network, may_purge=is_configured)

    def take_snapshot(self) -> Snapshot:
        """Copy everything that a plan depends on, so that nothing changes during planning."""
        settings, demand, runners = self._settings.current, self._demand, self._runners
        now, skew = self._clock.now(), self._github.clock_skew or 0.0
        hosts = {
            name: host_state(
                m, name in self._hosts.drained, runners.unplaced.get(name, ()), settings
            )
            for name, m in self._hosts.monitors.items()
        }
        unfetched = without_a_package(self._packages.problems, hosts, settings, now)
        snapshot = Snapshot(
            now=now,
            directory=demand.repos.directory,
            hosts=hosts,
            jobs=list(demand.work.jobs.values()),
            runs=dict(demand.work.runs),
            coverage=dict(demand.repos.coverage),
            runners=list(self._fleet.runners.values()),
            activity=activity_of(self._fleet.runners.values(), self._hosts.all),
            state=self._state,
            backoffs=runners.backoffs.current | unfetched,
            foreign_runners=dict(self._registrations.foreign),
            fork_policies=dict(demand.repos.fork_policies),
            runner_groups=groups_by_pool(demand.repos.runner_groups, settings),
            clock_skew=skew if abs(skew) > SKEW_NOISE else 0.0,
        )
        return self._advise(snapshot, settings)

    def _overtaken(self, snapshot: Snapshot) -> bool:
        """Return whether a person has added a runner or drained a host since the snapshot."""
        added = self._fleet.runners.keys() - {runner.key for runner in snapshot.runners}
        in_use = {name for name, host in snapshot.hosts.items() if not host.drained}
        return bool(added or in_use & self._hosts.drained)

    def _carry_out(self, result: Plan, snapshot: Snapshot, settings: Settings) -> None:
        live, self._state = settings.autoscale == "live", result.state
        for launch in result.launches if live else ():
            self._runners.launch(launch, snapshot.now)
            self.wake.set()
        # Ephemeral runners are still retired after `autoscale` has left `live`.
        wishes = [(*r, Wanted.RETIRED) for r in result.retirements if live or not r[0].is_standing]
        wishes += [(runner, because("no-jobs"), Wanted.RESTARTED) for runner in result.restarts]
        for runner, reason, wanted in wishes:
            # A runner that has changed since the snapshot is left to the next plan.
            if self._fleet.runners.get(runner.key) == runner:
                self._runners.want(runner.key, wanted, reason)

    def _resize(self, result: Plan, earlier: Snapshot) -> None:
        assert result.sizer
        sizes = self.sizes.by_host(self._fleet.runners.values(), result.sizer, earlier)
        for name, monitor in self._hosts.monitors.items():
            monitor.resize(sizes.get(name, {}))

    def _keep_fresh(self) -> None:
        self._registrations.in_question = unmatched_targets(self.plan, self.snapshot)
        if self._github.configured:
            self._registrations.keep_fresh(self._queue)
            self._packages.keep_fresh(self._queue)
        stored = self._store.holds(self._state.grown_at, self._runners.backoffs.current)
        if self._fleet.unsaved or not stored:
            self._queue.ensure(Task("save", "saving the runners", self._save, longest_retry=15))

    async def _save(self) -> None:
        await self._store.save(self._state.grown_at, dict(self._runners.backoffs.current))
        await self._fleet.flush()

    def _time_to_next_pass(self) -> float:
        settled = all(r.is_standing and not r.failures for r in self.snapshot.runners)
        tick, review_at = TICK if settled else BUSY_TICK, self.plan.review_at
        return tick if review_at is None else min(tick, max(0, review_at - self._clock.now()))

    def _follow_the_clock(self) -> None:
        """When the wall clock jumps, move every timer with it, so that none fires or stalls."""
        offset = self._clock.now() - self._clock.monotonic()
        jump, self._clock_offset = offset - self._clock_offset, offset
        if abs(jump) >= CLOCK_JUMP:
            log.warning("the clock jumped by %+.0f s", jump)
            self._state = self._state.shifted(jump)
            self._runners.shift(jump)
            for monitor in self._hosts.all:
                monitor.shift(jump)
