"""Examines each job that fails on one of our runners, and stores what cut it off, if anything."""

import asyncio
import logging

from app.clock import Clock
from app.demand import Demand
from app.demand.mirror import Batch
from app.model.job import Job
from app.scaler.hosts.hosts import Hosts
from app.status.endings import ending_of, job_ends
from app.status.runner_logs import Logbook
from app.store.database import Database
from app.store.errors import StoreError
from app.store.fleet import Fleet
from app.store.steps import steps_of
from app.store.usage import UsageStore

log = logging.getLogger(__name__)

# A host may be slow to give a runner's log, as it is just after the daemon has started.
TRIES, PAUSE = 12, 5.0


class FailedJobs:
    def __init__(
        self,
        database: Database,
        demand: Demand,
        fleet: Fleet,
        hosts: Hosts,
        logbook: Logbook,
        clock: Clock,
    ) -> None:
        self._database = database
        self._fleet = fleet
        self._hosts = hosts
        self._logbook = logbook
        self._clock = clock
        self._tries_left: dict[Job, int] = {}
        self._wake = asyncio.Event()
        demand.work.on_commit(self._on_commit)

    async def run(self) -> None:
        while True:
            for job in list(self._tries_left):
                self._tries_left[job] -= 1
                try:
                    is_settled = await self._examine(job)
                except (StoreError, OSError) as error:
                    log.warning("the end of job %s was not examined: %s", job.id, error)
                    is_settled = False
                if is_settled or not self._tries_left[job]:
                    del self._tries_left[job]
            await self._clock.wait(self._wake, PAUSE if self._tries_left else 3600)

    def _on_commit(self, batch: Batch) -> None:
        failed = (r.job for r in batch.records.values() if r.job.conclusion == "failure")
        for job in failed:
            name = job.runner_name or ""
            if name in self._fleet.runners or self._fleet.is_stray(name):
                self._tries_left[job] = TRIES
                self._wake.set()

    async def _examine(self, job: Job) -> bool:
        """Store what is known of the job's end, and return whether that is all there is to know."""
        name = job.runner_name or ""
        runner = self._fleet.runners.get(name)
        lost_host = runner.host if runner and self._hosts.is_down(runner.host) else None
        kept = None if lost_host else await self._logbook.read(name)
        ends = job_ends(kept.diagnostics) if kept else []
        steps = await steps_of(self._database, job.id)
        if sentence := ending_of(job, ends, steps, lost_host):
            await UsageStore(self._database).put_cut_off(job.id, sentence)
        return bool(ends) or runner is None
