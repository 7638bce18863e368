"""Keeps the hooks' folder in step with the settings, and the table in step with their log."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

import psutil

from app.clock import Clock, Signal
from app.job_hooks import tail
from app.job_hooks.files import AdmissionError, explain
from app.job_hooks.folder import NO_FOLDER, AdmissionLimits, Folder, SlotFile
from app.job_hooks.report import AdmissionReport, HookCount, Occupant
from app.job_hooks.runners import count_hooks
from app.settings import Settings
from app.settings.live import LiveSettings
from app.store.admission import AdmissionStore, HookDecision
from app.store.database import Database, StoreError

log = logging.getLogger(__name__)

TAIL_INTERVAL = 1.0
UPKEEP_INTERVAL = 20.0
OUTSIDE_JOBS_LIFE = 3 * UPKEEP_INTERVAL  # how long the hooks believe a daemon that has died
ROTATE_AT = 4 * 2**20
REPORT_WINDOW = 86400
REPORT_DECISIONS = 200


class AdmissionService:
    def __init__(
        self,
        database: Database,
        settings: LiveSettings,
        clock: Clock,
        runner_folders: Callable[[], Awaitable[list[Path]]],
    ) -> None:
        self.changed = Signal()
        self.progress_at = clock.monotonic()
        self._store = AdmissionStore(database)
        self._settings = settings
        self._clock = clock
        self._runner_folders = runner_folders
        self._cursors: dict[Path, tail.Cursor] = {}
        self._outside_jobs = 0
        self._hooks = HookCount()
        self._problem: str | None = None
        self._upkeep_at = clock.monotonic()
        self._wake = asyncio.Event()
        settings.changed.connect(self._bring_upkeep_forward)

    def set_outside_jobs(self, count: int) -> None:
        """How many jobs run in containers on this machine, where they cannot take slots."""
        if count != self._outside_jobs:
            self._outside_jobs = count
            self._bring_upkeep_forward()

    async def run(self) -> None:
        while True:
            self.progress_at = self._clock.monotonic()
            if self.progress_at >= self._upkeep_at:
                self._upkeep_at = self.progress_at + UPKEEP_INTERVAL
                await self._attempt(self._publish, self._read_log, self._count_hooks)
            elif self._problem is None:
                await self._attempt(self._read_log)
            is_on = self._settings.current.admission.mode != "off"
            await self._clock.wait(self._wake, TAIL_INTERVAL if is_on else UPKEEP_INTERVAL)

    async def report(self) -> AdmissionReport:
        settings, since = self._settings.current, self._clock.now() - REPORT_WINDOW
        folder = Folder.of(settings)
        entries = await asyncio.to_thread(folder.entries) if folder else []
        counts, held_s = await self._store.totals(since)
        return AdmissionReport(
            mode=settings.admission.mode,
            limit=AdmissionLimits.of(settings).limit,
            hooks=self._hooks,
            waiting=await self._occupants([entry for entry in entries if not entry.has_slot]),
            running=await self._occupants([entry for entry in entries if entry.has_slot]),
            outside_jobs=self._outside_jobs,
            problem=self._problem,
            held_s=held_s,
            counts=counts,
            decisions=await self._named(await self._store.latest(since, REPORT_DECISIONS)),
        )

    async def prune(self, before: float, limit: int) -> int:
        return await self._store.prune(before, limit)

    def _bring_upkeep_forward(self) -> None:
        self._upkeep_at = self._clock.monotonic()
        self._wake.set()

    async def _attempt(self, *steps: Callable[[], Awaitable[None]]) -> None:
        problem = None
        for step in steps:
            try:
                await step()
            except (OSError, AdmissionError, StoreError) as error:
                problem = problem or explain(error)
        if problem != self._problem:
            self._problem = problem
            log.warning("admission control: %s", problem or "working again")
            self.changed.send()

    async def _publish(self) -> None:
        expiry = self._clock.now() + OUTSIDE_JOBS_LIFE
        await asyncio.to_thread(_publish, self._settings.current, self._outside_jobs, expiry)

    async def _read_log(self) -> None:
        while folder := Folder.of(self._settings.current):
            self.progress_at = self._clock.monotonic()
            batch = await asyncio.to_thread(
                tail.read_batch, folder.log, self._cursors, self._clock.now()
            )
            if batch.decisions and await self._store.add(batch.decisions):
                self.changed.send()
            self._cursors = batch.cursors
            if not batch.has_more:
                if self._cursors.get(folder.log, tail.Cursor()).offset > ROTATE_AT:
                    await asyncio.to_thread(folder.rotate_log)
                return

    async def _count_hooks(self) -> None:
        runners = await self._runner_folders()
        count = await asyncio.to_thread(count_hooks, runners, self._settings.current)
        if count != self._hooks:
            self._hooks = count
            self.changed.send()

    async def _occupants(self, entries: list[SlotFile]) -> list[Occupant]:
        origins = await self._store.origins(entry.name for entry in entries)
        return [
            Occupant(origin.at, origin.runner, origin.repo, origin.run_id, origin.job)
            for entry in entries
            if (origin := origins.get(entry.name)) and _has_lived_since(entry.pid, origin.at)
        ]

    async def _named(self, decisions: list[HookDecision]) -> list[HookDecision]:
        """A hook that reaps a slot does not know whose it was, but the log does."""
        origins = await self._store.origins(d.entry for d in decisions if d.entry and not d.repo)
        return [
            replace(d, runner=o.runner, repo=o.repo, run_id=o.run_id, job=o.job)
            if (o := origins.get(d.entry))
            else d
            for d in decisions
        ]


def _publish(settings: Settings, outside_jobs: int, expiry: float) -> None:
    folder, is_on = Folder.of(settings), settings.admission.mode != "off"
    if folder is None and is_on:
        raise AdmissionError(NO_FOLDER)
    if folder and (is_on or folder.path.exists()):
        folder.publish(settings)
        folder.publish_outside_jobs(outside_jobs if is_on else 0, expiry)


def _has_lived_since(pid: int, moment: float) -> bool:
    try:
        process = psutil.Process(pid)
        # The log is in whole seconds, and so is the boot time that start times are counted from.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < moment + 3
    except psutil.Error:
        return psutil.pid_exists(pid)
