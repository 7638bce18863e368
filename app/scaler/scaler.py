"""The loop: on each change and on a timer, look, plan and act. Nothing slow happens in it."""

import asyncio
import logging
from collections import Counter
from pathlib import Path

from app.backends.base import BackendError
from app.capacity.advisor import Advisor
from app.clock import Signal
from app.model.runner import Kind
from app.planner import Plan, Snapshot, plan
from app.planner.snapshot import PlannerState
from app.scaler.adoption import Adoption
from app.scaler.audit import Auditor
from app.scaler.groups import Groups
from app.scaler.journal import Journal
from app.scaler.launcher import Launcher
from app.scaler.manual import Controls
from app.scaler.package import Packages
from app.scaler.pairing import Pairing
from app.scaler.parts import Parts
from app.scaler.snapshot import Snapshots
from app.scaler.strays import Strays
from app.scaler.supervisor import Supervisor
from app.settings import Settings

log = logging.getLogger(__name__)

TICK = 5.0
BUSY_TICK = 1.0  # while there are runners, whose deadlines and retries need a look
LARGE_QUEUE = 500  # planned in a thread, so that webhooks are answered meanwhile
REST_FACTOR = 7  # planning takes at most an eighth of the time, however fast changes come
LONGEST_REST = 2.0  # after a pass that a frozen or swapping machine made slow
CLOCK_JUMP = 5.0


class Scaler:
    def __init__(self, parts: Parts, advisor: Advisor) -> None:
        self._parts = parts
        self._memory = PlannerState()
        self._groups = Groups(parts)
        self._packages = Packages(parts)
        self._auditor = Auditor(parts)
        self._adoption = Adoption(parts, self._auditor)
        self._launcher = Launcher(parts, self._groups)
        self._supervisor = Supervisor(parts, self._launcher, self._packages)
        self._strays = Strays(parts)
        self._pairing = Pairing(parts)
        self._snapshots = Snapshots(parts, self._groups, self._packages, self._adoption, advisor)
        self._journal = Journal()
        self._planned = asyncio.Event()
        self._clock_offset = parts.clock.now() - parts.clock.monotonic()
        self.controls = Controls(parts, self._launcher, self._packages, self._auditor, self._look)
        self.changed = Signal()
        self.progress_at = parts.clock.monotonic()
        self.snapshot = self._look()
        self.plan = Plan()
        for source in (parts.demand, parts.settings, advisor):
            source.changed.connect(parts.wake.set)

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
        if self._parts.wake.is_set() and len(self._parts.demand.work.jobs) < LARGE_QUEUE:
            await self._planned.wait()

    async def run(self) -> None:
        clock = self._parts.clock
        while True:
            began = clock.monotonic()
            await self._pass()
            self.progress_at = clock.monotonic()
            await clock.sleep(min((self.progress_at - began) * REST_FACTOR, LONGEST_REST))
            await clock.wait(self._parts.wake, self._time_to_next_pass())

    async def _pass(self) -> None:
        parts = self._parts
        settings = parts.settings.current
        self._catch_up(settings)
        snapshot = self._look()
        if len(snapshot.jobs) < LARGE_QUEUE:
            result = plan(snapshot, settings)
        else:
            result = await asyncio.to_thread(plan, snapshot, settings)
        if settings is parts.settings.current and not self._overtaken(snapshot):
            self._carry_out(result, snapshot, settings)
        self.snapshot, self.plan = snapshot, result
        self._start_chores(settings)
        self._planned.set()
        self._planned.clear()
        self.changed.send()

    def _catch_up(self, settings: Settings) -> None:
        parts = self._parts
        self._follow_the_clock()
        occupied = {r.host for r in parts.fleet.runners.values() if r.kind is not Kind.ADOPTED}
        parts.hosts.follow(settings, occupied)
        self._supervisor.tend()
        self._strays.sweep()
        self._adoption.follow()
        self._pairing.ask()

    def _look(self) -> Snapshot:
        return self._snapshots.take(self._memory)

    def _overtaken(self, snapshot: Snapshot) -> bool:
        """Whether a person has added a runner or drained a host while a thread planned."""
        added = self._parts.fleet.runners.keys() - {runner.key for runner in snapshot.runners}
        in_use = {name for name, host in snapshot.hosts.items() if not host.drained}
        return bool(added or in_use & self._parts.hosts.drained)

    def _carry_out(self, result: Plan, snapshot: Snapshot, settings: Settings) -> None:
        live, fleet = settings.autoscale == "live", self._parts.fleet
        self._memory = result.state
        for launch in result.launches if live else ():
            self._launcher.begin(launch, settings)
        for runner, reason in result.retirements:
            if live or runner.kind is Kind.EPHEMERAL:  # leaving `live` does not stop clean-up
                self._supervisor.retire(runner, reason)
        heard = all(host.heartbeat_at or host.problem for host in snapshot.hosts.values())
        if settings.autoscale != "off" and heard:
            for decision in self._journal.news(result, snapshot.directory, snapshot.now, not live):
                fleet.note(decision)
        if live and result.launches:
            self._parts.wake.set()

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
