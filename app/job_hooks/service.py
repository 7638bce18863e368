"""Runs admission control on every machine that has job hooks, and combines their reports."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace

from app.clock import Clock, Signal
from app.job_hooks.matching import JobMatcher
from app.job_hooks.reach import Machines, hooked_machines
from app.job_hooks.report import AdmissionReport, HookCount
from app.job_hooks.runners import count_hooks
from app.job_hooks.upkeep import TAIL_INTERVAL, UPKEEP_INTERVAL, MachineAdmission
from app.model.hold import Hold
from app.planner.result import Plan
from app.planner.snapshot import Snapshot
from app.settings.hosts import THIS_MACHINE
from app.settings.live import LiveSettings
from app.status.wording import describe
from app.store.admission import AdmissionStore, HookDecision
from app.store.database import Database
from app.store.errors import StoreError
from app.tasks import background

log = logging.getLogger(__name__)

REPORT_WINDOW = 86400
REPORT_DECISIONS = 200


class AdmissionService:
    def __init__(
        self, database: Database, settings: LiveSettings, clock: Clock, machines: Machines
    ) -> None:
        self.changed = Signal()
        self.progress_at = clock.monotonic()
        self.holds: Mapping[int, Hold] = {}  # The key is a job's id.
        # This says why a machine's admission folder or log cannot be maintained.
        self.problem: str | None = None
        self._machines = machines
        self._store = AdmissionStore(database)
        self._matcher = JobMatcher(database, clock)
        self._settings = settings
        self._clock = clock
        self._by_machine: dict[str, MachineAdmission] = {}
        self._wake = asyncio.Event()
        self.changed.connect(self._sum_up)
        settings.changed.connect(self._follow_settings)
        self._follow_settings()

    def plan_made(self, plan: Plan, snapshot: Snapshot) -> None:
        self._matcher.skew = snapshot.clock_skew
        if self._settings.current.admission.mode != "off":
            for each in self._by_machine.values():
                each.plan_made(plan, snapshot)

    async def run(self) -> None:
        running: dict[MachineAdmission, asyncio.Task[None]] = {}
        catch_up_at = self._clock.monotonic()
        async with background() as tasks:
            while True:
                self.progress_at, wanted = self._clock.monotonic(), set(self._by_machine.values())
                for gone in running.keys() - wanted:
                    running.pop(gone).cancel()
                for new in wanted - running.keys():
                    running[new] = tasks.create_task(new.run(), name="job hooks")
                try:
                    await self._matcher.store_recent_holds()
                    if self.progress_at >= catch_up_at:
                        catch_up_at = self.progress_at + UPKEEP_INTERVAL
                        await self._matcher.catch_up()
                except StoreError as error:  # The database reports its own failure as a problem.
                    log.debug("holds were not matched to jobs: %s", error)
                is_on = self._settings.current.admission.mode != "off"
                await self._clock.wait(self._wake, TAIL_INTERVAL if is_on else UPKEEP_INTERVAL)

    async def report(self) -> AdmissionReport:
        """Build the report. Remote machines are shown as last seen, so no page waits for them."""
        now, machines = self._clock.now(), list(self._by_machine.values())
        since = now - REPORT_WINDOW
        counts, held_s = await self._store.totals(since)
        if here := self._by_machine.get(THIS_MACHINE):
            await here.find_jobs()
        decisions = await self._store.latest(since, REPORT_DECISIONS, self._matcher.skew)
        waiting = [
            replace(job, reason=describe(reason), place=place)
            for each in machines
            for place, (job, reason) in enumerate(each.held, 1)
        ]
        statuses = [status for each in machines for status in each.statuses or ()]
        is_counted = all(each.statuses is not None for each in machines)
        return AdmissionReport(
            mode=self._settings.current.admission.mode,
            limit=sum(each.limits.most_jobs or each.limits.limit for each in machines),
            by_size=any(each.total and each.limits.most_jobs is None for each in machines),
            hooks=count_hooks(statuses) if is_counted else HookCount(),
            waiting=waiting,
            running=[job for each in machines for job in each.started],
            outside_jobs=sum(each.outside.jobs for each in machines),
            problem=self.problem,
            held_s=held_s + sum(max(0, now - job.since) for job in waiting),
            counts=counts,
            decisions=await self._named(decisions),
        )

    async def prune(self, before: float, limit: int) -> int:
        return await self._store.prune(before, limit)

    def _follow_settings(self) -> None:
        shared = self._machines, self._store, self._matcher, self._settings, self._clock
        self._by_machine = {
            name: self._by_machine.get(name) or MachineAdmission(name, *shared, self.changed)
            for name in hooked_machines(self._settings.current)
        }
        for each in self._by_machine.values():
            each.bring_upkeep_forward()
        self._wake.set()
        self._sum_up()

    def _sum_up(self) -> None:
        machines = self._by_machine.values()
        self.problem = next((each.problem for each in machines if each.problem), None)
        self.holds = {
            job.job_id: Hold(job.since, position, reason)
            for each in machines
            for position, (job, reason) in enumerate(each.held, 1)
            if job.job_id
        }

    async def _named(self, decisions: list[HookDecision]) -> list[HookDecision]:
        """Name the job of each reaped or expired slot, from the log line that created the slot."""
        nameless = (d.entry for d in decisions if d.entry and not d.repo)
        origins = await self._store.origins(nameless, self._matcher.skew)
        return [
            replace(o, at=d.at, decision=d.decision, waited_s=d.waited_s, ran_s=d.ran_s)
            if not d.repo and (o := origins.get(d.entry))
            else d
            for d in decisions
        ]
