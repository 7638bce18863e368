"""The loop: on each change and on a timer, look, plan and act. Nothing slow happens in it."""

import asyncio
import logging
from collections import Counter
from pathlib import Path

from app.advisor.service import Advisor
from app.backends.base import BackendError
from app.clock import Clock, Signal
from app.github.client import GitHub
from app.model.runner import Kind, State
from app.planner import Plan, Snapshot, plan
from app.planner.snapshot import Memory
from app.scaler.adoption import Adoption
from app.scaler.audit import Auditor
from app.scaler.backoffs import Backoffs
from app.scaler.chores import Chores
from app.scaler.fleet import Fleet
from app.scaler.groups import Groups
from app.scaler.hosts import Hosts, Link
from app.scaler.journal import Journal
from app.scaler.launcher import Launcher
from app.scaler.manual import Controls
from app.scaler.package import Packages
from app.scaler.parts import Parts
from app.scaler.snapshot import Snapshots
from app.scaler.supervisor import Supervisor
from app.settings import Settings
from app.settings.live import LiveSettings
from app.store.database import StoreError
from app.store.demand import DemandStore
from app.store.supply import SupplyStore

log = logging.getLogger(__name__)

TICK = 5.0
BUSY_TICK = 1.0  # while there are runners, whose deadlines and retries need a look
SAMPLE_INTERVAL = 60.0
LARGE_QUEUE = 500  # planned in a thread, so that webhooks are answered meanwhile
REST_FACTOR = 7  # planning takes at most an eighth of the time, however fast changes come
CLOCK_JUMP = 5.0


class Scaler:
    def __init__(
        self,
        parts: Parts,
        store: SupplyStore,
        advisor: Advisor,
        memory: Memory,
        wake: asyncio.Event,
    ) -> None:
        self._parts = parts
        self._store = store
        self._memory = memory
        self._wake = wake
        self._groups = Groups(parts)
        self._packages = Packages(parts)
        self._auditor = Auditor(parts)
        self._adoption = Adoption(parts, self._auditor)
        self._launcher = Launcher(parts, self._groups)
        self._supervisor = Supervisor(parts, self._launcher, self._packages)
        self._snapshots = Snapshots(parts, self._groups, self._packages, self._adoption, advisor)
        self._journal = Journal()
        self._planned = asyncio.Event()
        self._clock_offset = parts.clock.now() - parts.clock.monotonic()
        self.controls = Controls(
            parts, store, self._launcher, self._packages, self._auditor, self._look, wake.set
        )
        self.changed = Signal()
        self.progress_at = parts.clock.monotonic()
        self.snapshot = self._look()
        self.plan = Plan()
        for source in (parts.demand, parts.settings, advisor):
            source.changed.connect(wake.set)

    @classmethod
    async def open(
        cls,
        tasks: asyncio.TaskGroup,
        settings: LiveSettings,
        clock: Clock,
        demand: DemandStore,
        store: SupplyStore,
        github: GitHub,
        advisor: Advisor,
        install_id: str,
    ) -> "Scaler":
        """Take over the runners that an earlier daemon left. Its steps will run in `tasks`."""
        wake = asyncio.Event()

        def link_to(host: str) -> Link:
            return Link(host, settings.current, install_id, clock, wake.set)

        fleet = Fleet(store, install_id, await store.runners())
        hosts = Hosts(tasks, link_to, await store.drained_hosts())
        chores = Chores(tasks, clock, wake.set)
        parts = Parts(settings, clock, demand, github, fleet, hosts, chores, Backoffs())
        return cls(parts, store, advisor, Memory(grown_at=await store.growth()), wake)

    @property
    def launches(self) -> Counter[tuple[str, str, str]]:
        return self._launcher.counts

    @property
    def problems(self) -> list[str]:
        return [*self._packages.problems.values(), *self._adoption.problems]

    async def runner_folders(self) -> list[Path]:
        """Of persistent and adopted runners."""
        backends = self._parts.hosts.process_backends()
        try:
            return [folder for backend in backends for folder in await backend.runner_folders()]
        except BackendError as error:
            raise OSError(str(error)) from error

    async def settled(self) -> None:
        """Wait for the plan to catch up with the store, unless the queue is too large for that."""
        if self._wake.is_set() and len(self._parts.demand.jobs) < LARGE_QUEUE:
            await self._planned.wait()

    async def run(self) -> None:
        clock = self._parts.clock
        while True:
            began = clock.monotonic()
            await self._pass()
            self.progress_at = clock.monotonic()
            await clock.sleep((self.progress_at - began) * REST_FACTOR)
            await clock.wait(self._wake, self._time_to_next_pass())

    async def _pass(self) -> None:
        parts = self._parts
        self._follow_the_clock()
        settings = parts.settings.current
        occupied = {r.host for r in parts.fleet.runners.values() if r.kind is not Kind.ADOPTED}
        parts.hosts.follow(settings, occupied)
        self._supervisor.tend()
        self._adoption.follow()
        snapshot = self._look()
        if len(snapshot.jobs) < LARGE_QUEUE:
            result = plan(snapshot, settings)
        else:
            result = await asyncio.to_thread(plan, snapshot, settings)
        if settings is parts.settings.current:
            self._carry_out(result, snapshot, settings)
        self.snapshot, self.plan = snapshot, result
        self._start_chores(settings)
        self._planned.set()
        self._planned.clear()
        self.changed.send()

    def _look(self) -> Snapshot:
        return self._snapshots.take(self._memory)

    def _carry_out(self, result: Plan, snapshot: Snapshot, settings: Settings) -> None:
        live, fleet = settings.autoscale == "live", self._parts.fleet
        before = self._memory.grown_at
        if result.memory.grown_at is not before:
            fleet.note_growth(dict(result.memory.grown_at.items() - before.items()))
        self._memory = result.memory
        for launch in result.launches if live else ():
            self._launcher.begin(launch, settings)
        for runner, reason in result.retirements:
            if live or runner.kind is Kind.EPHEMERAL:  # leaving `live` does not stop clean-up
                self._supervisor.retire(runner, reason)
        heard = all(host.heartbeat_at or host.problem for host in snapshot.hosts.values())
        if settings.autoscale != "off" and heard:
            for decision in self._journal.news(result, snapshot.roster, snapshot.now, not live):
                fleet.note(decision)
        if live and result.launches:
            self._wake.set()

    def _start_chores(self, settings: Settings) -> None:
        parts = self._parts
        if parts.github.configured:
            self._groups.keep_fresh()
            self._auditor.keep_fresh()
            if settings.autoscale == "live":
                self._packages.keep_fresh()
        parts.backoffs.forget_old(parts.clock.now())
        if not parts.fleet.saved:
            parts.chores.start("flush", "Saving the runners", parts.fleet.flush)

    def _time_to_next_pass(self) -> float:
        ours = any(r.kind is Kind.EPHEMERAL for r in self.snapshot.runners)
        tick = BUSY_TICK if ours else TICK
        review_at = self.plan.review_at
        return tick if review_at is None else min(tick, max(0, review_at - self._parts.clock.now()))

    def _follow_the_clock(self) -> None:
        """When the wall clock jumps, move every timer with it, so that none fires or stalls."""
        parts = self._parts
        offset = parts.clock.now() - parts.clock.monotonic()
        jump, self._clock_offset = offset - self._clock_offset, offset
        if abs(jump) < CLOCK_JUMP:
            return
        log.warning("the clock jumped by %+.0f s", jump)
        parts.backoffs.shift(jump)
        parts.fleet.shift(jump)
        self._memory = self._memory.shifted(jump)
        for link in parts.hosts.links.values():
            link.shift(jump)

    async def sample(self) -> None:
        """Store the queue and each host's reading once a minute."""
        while True:
            await self._parts.clock.sleep(SAMPLE_INTERVAL)
            snapshot, result = self.snapshot, self.plan
            hosts = {
                name: (result.hosts[name].jobs, state.report.reading)
                for name, state in snapshot.hosts.items()
                if name in result.hosts and state.heartbeat_at and not state.problem
            }
            running = sum(runner.state is State.BUSY for runner in snapshot.runners)
            try:
                await self._store.add_samples(snapshot.now, result.queued, running, hosts)
            except StoreError as error:
                log.warning("a sample was not stored: %s", error)
