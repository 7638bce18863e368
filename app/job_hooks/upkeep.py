"""Keeps one machine's admission folder up to date, and follows what the hooks there do."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from app.backends.ssh.failures import SshError
from app.clock import Clock, Signal
from app.job_hooks import queue, tail
from app.job_hooks.files import explain
from app.job_hooks.machine import HookFiles, MachineHooks
from app.job_hooks.matching import JobMatcher
from app.job_hooks.outside import OutsideUse, outside_use
from app.job_hooks.policy import settings_files, sizes_file
from app.job_hooks.reach import Machines
from app.job_hooks.report import HookedJob
from app.job_hooks.runners import HookPaths, HookStatus
from app.model.reason import Reason
from app.model.size import JobKind, Profile
from app.planner.hook_queue import AdmissionLimits, MachineSize, hook_capacity
from app.planner.result import Plan
from app.planner.snapshot import Snapshot
from app.scaler.hosts.backend import BackendError
from app.settings.live import LiveSettings
from app.store.admission import AdmissionStore
from app.store.errors import StoreError

log = logging.getLogger(__name__)

TAIL_INTERVAL = 1.0
UPKEEP_INTERVAL = 20.0


class MachineAdmission:
    """Runs one machine's admission control in its own task, so a slow machine delays no other."""

    def __init__(
        self,
        machine: str,
        machines: Machines,
        store: AdmissionStore,
        matcher: JobMatcher,
        settings: LiveSettings,
        clock: Clock,
        changed: Signal,
    ) -> None:
        self.held: list[tuple[HookedJob, Reason]] = []  # The next job in line comes first.
        self.started: list[HookedJob] = []
        # This is None until the machine's runners have been checked.
        self.statuses: list[HookStatus] | None = None
        self.outside = OutsideUse()
        self.total: MachineSize | None = None
        # This says why the admission folder or the log cannot be maintained.
        self.problem: str | None = None
        self._machine = machine
        self._machines = machines
        self._store = store
        self._matcher = matcher
        self._settings = settings
        self._clock = clock
        self._changed = changed
        self._hooks, self._clock_ahead = MachineHooks(), 0.0
        self._cores: int | None = None
        self._cursors: dict[str, tail.Cursor] = {}
        self._profiles: Mapping[JobKind, Profile] = {}
        self._is_published = False
        self._upkeep_at = clock.monotonic()
        self._wake = asyncio.Event()

    @property
    def limits(self) -> AdmissionLimits:
        return AdmissionLimits.of(self._settings.current, self._machine, self._cores)

    def plan_made(self, plan: Plan, snapshot: Snapshot) -> None:
        """Copy the machine's size and usage and the jobs' sizes from a plan, to publish them."""
        settings, machine = self._settings.current, self._machine
        total = MachineSize.of(plan.hosts, settings, machine) or self.total
        capacity, held = hook_capacity(self.limits, total), {job.job_id for job, _ in self.held}
        outside = outside_use(plan, snapshot, settings, machine, capacity, held)
        if (outside, total, snapshot.profiles) != (self.outside, self.total, self._profiles):
            self.outside, self.total, self._profiles = outside, total, snapshot.profiles
            self._is_published = False

    def bring_upkeep_forward(self) -> None:
        self._upkeep_at = self._clock.monotonic()
        self._wake.set()

    async def run(self) -> None:
        while True:
            now, is_on = self._clock.monotonic(), self._settings.current.admission.mode != "off"
            if not (reached := await self._machines.reach(self._machine)):
                self._show([], [])
                self._upkeep_at, self.statuses = now, self.statuses or []
                await self._clock.wait(self._wake, TAIL_INTERVAL)
                continue
            self._hooks, self._clock_ahead = reached
            follow = (self._publish, self._read_log, self.find_jobs)
            if now >= self._upkeep_at:
                self._upkeep_at, self._is_published = now + UPKEEP_INTERVAL, False
                await self._attempt(*follow, self._look_at_runners)
            elif self.problem is None:
                await self._attempt(*follow)
            await self._clock.wait(self._wake, TAIL_INTERVAL if is_on else UPKEEP_INTERVAL)

    async def find_jobs(self) -> None:
        files = await self._hooks.entries(self._paths)
        names = [file.logged_as for file in files]
        origins = await self._store.origins(names, self._matcher.skew) if files else {}
        jobs = {
            file: HookedJob(
                o.at, o.runner, o.repo, o.run_id, o.job, o.job_id, o.name, expired=file.is_expired
            )
            for file in files
            if (o := origins.get(file.logged_as))
        }
        now_there = self._clock.now() + self._clock_ahead
        verdicts = queue.verdicts(files, self.limits, self.total, self.outside, now_there)
        line = queue.reasons(files, verdicts)
        held = [(jobs[file], reason) for file, reason in line.items() if file in jobs]
        self._show(held, [job for file, job in jobs.items() if not file.is_waiting])

    @property
    def _paths(self) -> HookPaths:
        return HookPaths.of(self._settings.current, self._machine)

    def _show(self, held: list[tuple[HookedJob, Reason]], started: list[HookedJob]) -> None:
        before, self.held, self.started = self.held, held, started
        if held != before:
            self._changed.send()

    async def _attempt(self, *steps: Callable[[], Awaitable[None]]) -> None:
        problem = None
        for step in steps:
            try:
                await step()
            except SshError:  # The machine is down, and its host reports that problem.
                self._upkeep_at = self._clock.monotonic()
                return
            except (OSError, BackendError, StoreError) as error:
                problem = problem or f"On {self._machine}: " * bool(self._machine) + explain(error)
        if problem != self.problem:
            self.problem = problem
            log.warning("admission control: %s", problem or "working again")
            self._changed.send()

    async def _publish(self) -> None:
        if self._is_published:
            return
        self._is_published = True
        self._cores = self._cores or await self._hooks.cores()
        limits = self.limits
        texts, is_on = settings_files(self._settings.current, limits), limits.mode != "off"
        if is_on and self.total:
            known = (self.total, limits, self._profiles, await self._store.keys())
            texts["sizes"] = await asyncio.to_thread(sizes_file, *known)
        files = HookFiles(is_on, texts, self.outside if is_on else None)
        await self._hooks.publish(self._paths, files)

    async def _read_log(self) -> None:
        """Store the log's new lines, with their times converted to the daemon's clock."""
        while True:
            batch = await self._hooks.read_log(self._paths, self._cursors)
            latest = self._clock.now() + tail.CLOCK_SLACK
            lines = {
                digest: replace(line, at=at)
                for digest, line in batch.decisions.items()
                if 0 < (at := line.at - self._clock_ahead) <= latest
            }
            if lines and await self._store.add(lines):
                self._matcher.note_line(min(line.at for line in lines.values()))
                self._changed.send()
            self._cursors = batch.cursors
            if not batch.has_more:
                return

    async def _look_at_runners(self) -> None:
        folders = self._machines.runner_folders(self._machine)
        statuses = await self._hooks.statuses(self._paths, folders) if folders else []
        if statuses != self.statuses:
            self.statuses = statuses
            self._changed.send()
