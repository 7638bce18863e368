"""Keeps the hooks' folder in step with the settings and the sizes, and follows what they do."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path

from app.clock import Clock, Signal
from app.job_hooks import queue, tail
from app.job_hooks.files import AdmissionError, explain
from app.job_hooks.machine import HookFiles, MachineHooks
from app.job_hooks.matching import JobMatcher
from app.job_hooks.outside import OutsideUse, machine_total, outside_use
from app.job_hooks.policy import AdmissionLimits, Amounts, settings_files, sizes_file
from app.job_hooks.report import AdmissionReport, HookCount, HookedJob
from app.job_hooks.runners import HookPaths, count_hooks
from app.model.hold import Hold
from app.model.reason import Reason
from app.model.size import JobKind, Profile
from app.planner.result import Plan
from app.planner.snapshot import Snapshot
from app.settings.live import LiveSettings
from app.status.wording import describe
from app.store.admission import AdmissionStore, HookDecision
from app.store.database import Database, StoreError

log = logging.getLogger(__name__)

TAIL_INTERVAL = 1.0
UPKEEP_INTERVAL = 20.0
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
        self.holds: Mapping[int, Hold] = {}  # by job id
        self.problem: str | None = None  # why the folder or the log cannot be kept
        self._machine = MachineHooks()
        self._store = AdmissionStore(database)
        self._matcher = JobMatcher(database, clock)
        self._settings = settings
        self._clock = clock
        self._runner_folders = runner_folders
        self._cursors: dict[str, tail.Cursor] = {}
        self._outside = OutsideUse()
        self._total: Amounts | None = None
        self._profiles: Mapping[JobKind, Profile] = {}
        self._is_published = False
        self._hooks = HookCount()
        self._upkeep_at = clock.monotonic()
        self._wake = asyncio.Event()
        settings.changed.connect(self._bring_upkeep_forward)

    def plan_made(self, plan: Plan, snapshot: Snapshot) -> None:
        """Takes over what the planner knows of this machine and of jobs' sizes."""
        settings, self._matcher.skew = self._settings.current, snapshot.clock_skew
        if settings.admission.mode == "off":
            return
        total = machine_total(plan, settings) or self._total
        news = (outside_use(plan, snapshot, settings), total, snapshot.profiles)
        if news != (self._outside, self._total, self._profiles):
            self._outside, self._total, self._profiles = news
            self._is_published = False

    async def run(self) -> None:
        while True:
            self.progress_at = self._clock.monotonic()
            is_on = self._settings.current.admission.mode != "off"
            follow = (self._read_log, self._find_holds, self._matcher.store_recent_holds)
            if self.progress_at >= self._upkeep_at:
                self._upkeep_at, self._is_published = self.progress_at + UPKEEP_INTERVAL, False
                await self._attempt(
                    self._publish, *follow, self._matcher.catch_up, self._count_hooks
                )
            elif self.problem is None:
                await self._attempt(self._publish, *follow)
            await self._clock.wait(self._wake, TAIL_INTERVAL if is_on else UPKEEP_INTERVAL)

    async def report(self) -> AdmissionReport:
        limits, now = AdmissionLimits.of(self._settings.current), self._clock.now()
        since = now - REPORT_WINDOW
        counts, held_s = await self._store.totals(since)
        held, started = await self._jobs()
        decisions = await self._store.latest(since, REPORT_DECISIONS, self._matcher.skew)
        return AdmissionReport(
            mode=limits.mode,
            limit=limits.most_jobs or limits.limit,
            by_size=self._total is not None and limits.most_jobs is None,
            hooks=self._hooks,
            waiting=[replace(job, reason=describe(reason)) for job, reason in held],
            running=started,
            outside_jobs=self._outside.jobs,
            problem=self.problem,
            held_s=held_s + sum(max(0, now - job.since) for job, _ in held),
            counts=counts,
            decisions=await self._named(decisions),
        )

    async def prune(self, before: float, limit: int) -> int:
        return await self._store.prune(before, limit)

    @property
    def _paths(self) -> HookPaths:
        return HookPaths.of(self._settings.current)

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
        if problem != self.problem:
            self.problem = problem
            log.warning("admission control: %s", problem or "working again")
            self.changed.send()

    async def _publish(self) -> None:
        if self._is_published:
            return
        self._is_published = True
        settings = self._settings.current
        limits, texts = AdmissionLimits.of(settings), settings_files(settings)
        is_on = limits.mode != "off"
        if is_on and self._total:
            known = (self._total, limits.limit, self._profiles, await self._store.keys())
            texts["sizes"] = await asyncio.to_thread(sizes_file, *known)
        files = HookFiles(is_on, texts, self._outside if is_on else None)
        await self._machine.publish(self._paths, files)

    async def _read_log(self) -> None:
        while True:
            self.progress_at = self._clock.monotonic()
            batch = await self._machine.read_log(self._paths, self._cursors)
            if batch.decisions and await self._store.add(batch.decisions):
                self._matcher.note_line(min(line.at for line in batch.decisions.values()))
                self.changed.send()
            self._cursors = batch.cursors
            if not batch.has_more:
                return

    async def _count_hooks(self) -> None:
        folders = list(map(str, await self._runner_folders()))
        count = count_hooks(await self._machine.statuses(self._paths, folders) if folders else [])
        if count != self._hooks:
            self._hooks = count
            self.changed.send()

    async def _find_holds(self) -> None:
        held, _ = await self._jobs()
        holds = {
            job.job_id: Hold(job.since, position, reason)
            for position, (job, reason) in enumerate(held, 1)
            if job.job_id
        }
        if holds != self.holds:
            self.holds = holds
            self.changed.send()

    async def _jobs(self) -> tuple[list[tuple[HookedJob, Reason]], list[HookedJob]]:
        """Those that are held, the next first, and those that have started."""
        if not (files := await self._machine.entries(self._paths)):
            return [], []
        origins = await self._store.origins((file.logged_as for file in files), self._matcher.skew)
        jobs = {
            file: HookedJob(
                o.at, o.runner, o.repo, o.run_id, o.job, o.job_id, o.name, expired=file.is_expired
            )
            for file in files
            if (o := origins.get(file.logged_as))
        }
        limits = AdmissionLimits.of(self._settings.current)
        line = queue.waiting(files, limits, self._total, self._outside, self._clock.now())
        held = [(jobs[file], reason) for file, reason in line.items() if file in jobs]
        return held, [job for file, job in jobs.items() if not file.is_waiting]

    async def _named(self, decisions: list[HookDecision]) -> list[HookDecision]:
        """A hook that reaps a slot does not know whose it was, but the log does."""
        nameless = (d.entry for d in decisions if d.entry and not d.repo)
        origins = await self._store.origins(nameless, self._matcher.skew)
        return [
            replace(o, at=d.at, decision=d.decision, waited_s=d.waited_s, ran_s=d.ran_s)
            if not d.repo and (o := origins.get(d.entry))
            else d
            for d in decisions
        ]
