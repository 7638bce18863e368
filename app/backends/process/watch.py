"""Notices at once when a runner listens, works or exits. Without runners, the watch sleeps."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping

from app.backends.process.runner import ManagedRunner
from app.model.instance import Phase

STARTING_INTERVAL = 0.05
INTERVAL = 0.25  # Each check costs two stat calls for each runner.
PROCESS_INTERVAL = 3


class Watch:
    def __init__(self, runners: Mapping[str, ManagedRunner], changed: Callable[[], None]) -> None:
        self._runners = runners
        self._changed = changed
        self._wake = asyncio.Event()

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        seen: dict[str, tuple[Phase, int]] = {}
        thorough_at = 0.0
        while True:
            thorough = self._wake.is_set() or time.monotonic() > thorough_at
            if thorough:
                thorough_at = time.monotonic() + PROCESS_INTERVAL
            self._wake.clear()
            before, seen = seen, self._look(thorough)
            if seen != before:
                self._changed()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_interval({phase for phase, _ in seen.values()})):
                    await self._wake.wait()

    def _look(self, thorough: bool) -> dict[str, tuple[Phase, int]]:
        seen = {}
        for name, runner in self._runners.items():
            with contextlib.suppress(OSError):  # `instances` meets the same error, and reports it.
                runner.refresh() if thorough else runner.read_files()
            seen[name] = runner.phase, runner.transcript.progress.jobs
        return seen


def _interval(phases: set[Phase]) -> float | None:
    if Phase.STARTING in phases:
        return STARTING_INTERVAL
    return INTERVAL if phases - {Phase.EXITED} else None
