"""Measures the jobs of a host's runners every second, and sleeps while there are none."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from app.backends.machine import memory
from app.backends.machine.trees import ProcessSample, ProcessTrees
from app.backends.machine.usage import JobMeter
from app.clock import Clock, DutyCycle

INTERVAL = 1.0
FIRST_INTERVAL = 0.2  # until a runner's first worker shows
SMALLEST_VICTIM = 100 * 10**6
TIME_TO_DIE = 2.5


class Measured(NamedTuple):
    listener: int
    mark: int | None
    usage: JobMeter


class Sampler:
    def __init__(self, working: Callable[[], Iterable[Measured]]) -> None:
        self._working = working
        self._trees = ProcessTrees()
        self._oom_kills = 0
        self._largest: tuple[ProcessSample, JobMeter] | None = None
        self._suspect: tuple[ProcessSample, JobMeter] | None = None
        self._suspect_until = 0.0
        self._wake = asyncio.Event()

    def notice_new_jobs(self) -> None:
        """So that a job shorter than the interval is measured too."""
        if any(not job.usage.worker for job in self._working()):
            self._wake.set()

    async def run(self) -> None:
        duty = DutyCycle(Clock(), FIRST_INTERVAL)
        while True:
            self._wake.clear()
            jobs, began = list(self._working()), time.monotonic()
            roots = {job.listener: job.mark for job in jobs}
            with contextlib.suppress(OSError):  # then they stay unmeasured
                self._record(jobs, await asyncio.to_thread(self._trees.sample, roots))
            await duty.rest(began)
            interval = INTERVAL if all(job.usage.activity for job in jobs) else FIRST_INTERVAL
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval if jobs else None):
                    await self._wake.wait()

    def _record(self, jobs: Sequence[Measured], trees: dict[int, list[ProcessSample]]) -> None:
        for job in jobs:
            job.usage.update(job.listener, trees[job.listener])
        everyone = [(process, job.usage) for job in jobs for process in trees[job.listener]]
        self._blame(everyone)

    def _blame(self, everyone: Sequence[tuple[ProcessSample, JobMeter]]) -> None:
        """Only root may ask whom the kernel killed for memory, but it picks the largest."""
        before, self._oom_kills = self._oom_kills, memory.oom_kills()
        if self._oom_kills > before:
            self._suspect, self._suspect_until = self._largest, time.monotonic() + TIME_TO_DIE
        if self._suspect and time.monotonic() < self._suspect_until:
            victim, usage = self._suspect
            is_gone = all(p.pid != victim.pid or not p.private_bytes for p, _ in everyone)
            if is_gone and victim.private_bytes >= SMALLEST_VICTIM:
                usage.killed_for_memory()
        self._largest = max(everyone, key=lambda pair: pair[0].private_bytes, default=None)
