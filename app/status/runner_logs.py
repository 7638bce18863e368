"""Reads and keeps each runner's events, exit status and output, even after the runner is gone."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import asdict

from app.model.instance import RunnerLogs
from app.model.reason import because
from app.model.runner import EventCode, Runner
from app.model.spec import Lifecycle
from app.scaler.hosts.backend import BackendError
from app.scaler.hosts.hosts import Hosts
from app.settings.live import LiveSettings
from app.status.endings import job_ends
from app.status.wording import describe
from app.store.fleet import Fleet
from app.store.runner_logs import LogEvent, RunnerLog, RunnerLogFiles

log = logging.getLogger(__name__)

_CLEAN_EXIT = because(EventCode.EXITED, exit_code=0)


class Logbook:
    def __init__(self, fleet: Fleet, hosts: Hosts, settings: LiveSettings) -> None:
        self._fleet = fleet
        self._hosts = hosts
        self._settings = settings
        self._files = RunnerLogFiles(settings.current.state_dir / "runner-logs")

    async def read(self, name: str) -> RunnerLog | None:
        """Return a runner's log, given the runner's name or an adopted runner's key."""
        runners = self._fleet.runners
        runner = runners.get(name) or next((r for r in runners.values() if r.name == name), None)
        if runner is None:
            return await asyncio.to_thread(self._files.read, name)
        logs = None
        # The runner's events are worth showing even without its output.
        with suppress(BackendError):
            logs = await (await self._hosts.backend_of(runner)).logs(runner.name)
        return await asyncio.to_thread(self._log_of, runner, logs)

    async def keep(self, runner: Runner, logs: RunnerLogs | None) -> None:
        """Save the runner's log.

        A failure is only logged, as the removal may be what frees the disk.
        """

        def write() -> None:
            self._files.write(runner.name, self._log_of(runner, logs), self._budget)

        try:
            await asyncio.to_thread(write)
        except OSError as error:
            log.warning("the log of runner %s was not kept: %s", runner.name, error)

    async def prune(self, before: float, limit: int) -> int:
        with suppress(OSError):  # The next write reports any error of the disk.
            await asyncio.to_thread(self._files.prune, self._budget, before)
        return 0

    @property
    def _budget(self) -> int:
        return self._settings.current.history.runner_logs

    def _log_of(self, runner: Runner, logs: RunnerLogs | None) -> RunnerLog:
        """Build the runner's log, from the saved copy if the host no longer has its output."""
        found = self._files.read(runner.name) or RunnerLog()
        if logs and logs != RunnerLogs():
            # A runner that is being removed loses its diagnostics before its output.
            found = RunnerLog(
                **asdict(logs) | {"diagnostics": logs.diagnostics or found.diagnostics}
            )
        ends = job_ends(found.diagnostics)
        events = [LogEvent(at=end.at, text=end.mishap) for end in ends if end.mishap]
        # A one-job listener exits with code 0 however its job ended, which would read as all well.
        hidden = _CLEAN_EXIT if events and runner.kind is Lifecycle.EPHEMERAL else None
        told = (event for event in runner.events if event.reason != hidden)
        events += (LogEvent(at=event.at, text=describe(event.reason)) for event in told)
        found.events = sorted(events, key=lambda event: event.at)
        return found
