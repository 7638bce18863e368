"""Cleans up after each job of a persistent runner, whose listener and folder stay."""

import asyncio
import logging
from collections.abc import Callable, Collection

from app.backends.process.runner import ManagedRunner
from app.backends.process.temporary import TemporaryFolders
from app.model.instance import Phase
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)


class BetweenJobs:
    """If the next job starts first or the daemon is down, the guard kills the leftovers instead."""

    def __init__(
        self, runners: Callable[[], Collection[ManagedRunner]], temporary: TemporaryFolders
    ) -> None:
        self._runners = runners
        self._temporary = temporary
        self._wake = asyncio.Event()

    def notice_ended_jobs(self) -> None:
        if self._due():
            self._wake.set()

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            await asyncio.gather(*map(self._clean, self._due()))

    def _due(self) -> list[ManagedRunner]:
        idle = (r for r in self._runners() if r.record.persistent and r.phase is Phase.LISTENING)
        return [r for r in idle if r.listener and r.transcript.progress.jobs > r.jobs_cleaned]

    async def _clean(self, runner: ManagedRunner) -> None:
        jobs, temporary = runner.transcript.progress.jobs, runner.record.temporary
        try:
            # `kill_leftovers` fails if a job is running, so `identity` is that of a finished job's
            # folder.
            identity = await self._temporary.identify(temporary, runner.user) if temporary else ""
            await runner.kill_leftovers()
            if runner.record.owns_user:
                await runner.user.call("unschedule", runner.user.name)
            runner.jobs_cleaned = jobs
            if temporary:
                await self._temporary.clear_after_job(temporary, runner.user, identity)
        except (BackendError, OSError) as error:
            log.debug("Cannot yet clean up after the job of runner %s: %s", runner.name, error)
