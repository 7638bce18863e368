"""Ends the job that is furthest over its size, just before the kernel would kill a process.

The kernel may still act first, so the chosen job is also given the highest `oom_score_adj`.
"""

import asyncio
import contextlib
import json
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from app.backends.base import BackendContext
from app.backends.machine import memory
from app.backends.machine.headroom import headrooms, local_oom_kills
from app.backends.machine.victim import (
    MACHINE,
    VICTIM_SCORE,
    Candidate,
    Headroom,
    choose_victim,
    oom_score_adj,
    time_to_next_look,
)
from app.files import write_atomically
from app.model.host import Pressure
from app.model.instance import Activity, Incident, IncidentType
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

RECENT = 3.0  # For this many seconds, a reading still explains a kill by the kernel.
TIME_TO_END = 1.0  # An ended job gets this long to free its memory, before another job is chosen.
SAMPLE_LASTS = 0.5  # While memory is tight but steady, a sample is reused for this long.
MACOS_INTERVAL = 5.0


def memory_size(context: BackendContext, runner: str) -> int:
    """Return the memory that a runner's job is guaranteed, or 0 while that is not known."""
    return size.memory_bytes if (size := context.sizes.get(runner)) else 0


class WatchedJob(ABC):
    """This is a running job, which a backend can measure and end."""

    def __init__(self, runner: str, cgroups: Sequence[Path]) -> None:
        self.runner = runner
        self.cgroups = cgroups  # The job shares the memory limits of these cgroups with other jobs.
        # After a kill in the job's nearest cgroup, a victim is sought among the jobs in
        # `shared_cgroup`.
        self.shared_cgroup = cgroups[0] if cgroups else None
        self.scopes = (MACHINE, *map(str, cgroups))
        self.used = 0
        self.recent_peak = 0
        self.incident: Incident | None = None
        self.out_of_memory = False
        self.has_own_limit = False
        self._was_short_at = -math.inf
        self.ended_at: float | None = None
        self.awaits_ending = False
        # This is None while the job has the oom_score_adj that it began with.
        self.score: int | None = None
        self._peak_at = 0.0

    def measured(self, used: int) -> None:
        self.used, now = used, time.monotonic()
        if used >= self.recent_peak or now - self._peak_at > RECENT:
            self.recent_peak, self._peak_at = used, now

    def note_headroom(self, rooms: Mapping[str, Headroom]) -> None:
        """Note whether memory is short for this job, which would explain a kill by the kernel.

        If the job has a limit of its own, it has more likely hit that limit, so memory must be
        shorter still.
        """
        own = (rooms[scope] for scope in self.scopes if scope in rooms)
        if any(room.is_low if self.has_own_limit else room.is_tight for room in own):
            self._was_short_at = time.monotonic()

    def lost_a_process(self, size: int) -> None:
        """Note that the kernel has killed one of the job's processes for memory."""
        if self.incident or self.out_of_memory:
            return
        if not size or time.monotonic() - self._was_short_at > RECENT:
            self.out_of_memory = True  # The job hit its own limit, or grew too fast to be seen.
        elif self.recent_peak <= size:
            self.incident = Incident(IncidentType.WITHIN_SIZE, self.recent_peak, size)
        else:
            self.overran(size)
            self.awaits_ending = True

    def overran(self, size: int) -> None:
        if not self.out_of_memory:
            self.incident = Incident(IncidentType.OVER_SIZE, self.recent_peak, size)
        self.out_of_memory = True

    def added_to(self, activity: Activity) -> Activity:
        peak = activity.peak_memory_bytes
        if self.incident and self.incident.kind is not IncidentType.PROCESSES:
            peak = max(peak or 0, self.incident.used)
        return replace(
            activity,
            peak_memory_bytes=peak,
            out_of_memory=self.out_of_memory,
            incident=self.incident,
        )

    async def rank(self, score: int) -> None:
        self.score = score
        with contextlib.suppress(BackendError, OSError):  # If this fails, the old score stays.
            await self.set_oom_score_adj(score)

    @abstractmethod
    async def set_oom_score_adj(self, score: int) -> None:
        """Give the score to each of the job's processes that has a different score."""

    @abstractmethod
    async def end(self, by_force: bool) -> None:
        """End the job.

        Unless `by_force`, spare the listener and the worker, so they can tell GitHub.
        """


class OomKiller:
    def __init__(
        self,
        context: BackendContext,
        jobs: Callable[[], Sequence[WatchedJob]],
        measure: Callable[[], Awaitable[None]],
    ) -> None:
        """`measure` brings the use of each of the `jobs` up to date."""
        self._context = context
        self._jobs = jobs
        self._measure = measure
        self._neighbours = Neighbours(context)
        self._measured_at = -math.inf
        self._available_then = 0
        self._oom_kills: dict[Path, int] = {}  # This holds each cgroup's count at the last check.
        self._scoring: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()

    def wake(self) -> None:
        """Call this when a job has begun."""
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            look = self._look if psutil.LINUX else self._look_on_macos
            wait = await look() if self._jobs() else None
            if not self._jobs():
                self._oom_kills = {}
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._wake.wait()

    async def _look(self) -> float:
        """Check the memory, end a job if need be, and return the seconds until the next check."""
        rooms = headrooms({cgroup for job in self._jobs() for cgroup in job.cgroups})
        for job in self._jobs():
            job.note_headroom(rooms)
        least = min((room.available for room in rooms.values()), default=math.inf)
        tight = {scope: room for scope, room in rooms.items() if room.is_tight}
        if struck := self._cgroups_with_new_kills():
            await self._measure()
            await self._end_victim(self._everyone(by_recent_peak=True), struck)
        if tight and self._needs_measuring(tight):
            await self._measure()
            await self._act(tight)
        for job in self._jobs():
            if job.awaits_ending:
                await self._end(job)
        return time_to_next_look(least)

    def _cgroups_with_new_kills(self) -> list[str]:
        """Return the cgroups in which the kernel has killed a process since the last check."""
        nearest = {job.cgroups[0]: job.shared_cgroup for job in self._jobs() if job.cgroups}
        before, self._oom_kills = self._oom_kills, {each: local_oom_kills(each) for each in nearest}
        struck = (each for each, now in self._oom_kills.items() if now > before.get(each, now))
        return [str(nearest[each]) for each in struck]

    def _needs_measuring(self, tight: Mapping[str, Headroom]) -> bool:
        """Tell whether to measure every job, which costs far more than reading the headroom."""
        now, available = time.monotonic(), min(room.available for room in tight.values())
        if now - self._measured_at < SAMPLE_LASTS and available >= 0.9 * self._available_then:
            return False
        self._measured_at, self._available_then = now, available
        return True

    async def _act(self, tight: Mapping[str, Headroom]) -> None:
        self._neighbours.publish(list(self._candidates()))
        everyone = self._everyone()
        if self._scoring is None or self._scoring.done():
            self._scoring = self._context.spawn(self._score(everyone, tight), "rank jobs")
        await self._end_victim(everyone, [name for name, room in tight.items() if room.has_run_out])

    async def _end_victim(self, everyone: Sequence[Candidate], short: Sequence[str]) -> None:
        """End the chosen job, unless it belongs to another host, which then ends it."""
        victim = choose_victim(everyone, short)
        if victim and victim.excess < math.inf and (job := self._job_of(victim)):
            job.overran(self._size_of(job))
            await self._end(job)

    def _everyone(self, by_recent_peak: bool = False) -> list[Candidate]:
        return [*self._candidates(by_recent_peak), *self._neighbours.candidates()]

    def _candidates(self, by_recent_peak: bool = False) -> Iterator[Candidate]:
        """Yield this host's jobs.

        A job that is being ended ranks first, so that one victim is enough.
        """
        for job in self._jobs():
            is_ending = job.ended_at and time.monotonic() - job.ended_at < TIME_TO_END
            if is_ending or job.awaits_ending:
                yield Candidate(job.runner, math.inf, job.scopes)
            elif size := self._size_of(job):
                used = job.recent_peak if by_recent_peak else job.used
                yield Candidate(job.runner, used - size, job.scopes)

    def _job_of(self, candidate: Candidate) -> WatchedJob | None:
        return next((job for job in self._jobs() if job.runner == candidate.runner), None)

    async def _score(self, everyone: Sequence[Candidate], tight: Mapping[str, Headroom]) -> None:
        """Give the victim the highest score, and other jobs the scores of their sizes."""
        victim = choose_victim(everyone, tight)
        if victim and victim.excess == math.inf:
            return  # Until the victim has ended, the kernel must not be pointed at another job.
        scores = {}
        for job in self._jobs():
            totals = [tight[scope].total for scope in job.scopes if scope in tight]
            if job.ended_at or not (totals and (size := self._size_of(job))):
                continue
            if victim and job.runner == victim.runner:
                scores[job] = VICTIM_SCORE
            elif victim or job.score == VICTIM_SCORE:
                scores[job] = oom_score_adj(size, min(totals))
        await asyncio.gather(*(job.rank(score) for job, score in scores.items()))

    async def _end(self, job: WatchedJob) -> None:
        """End a job, by force if it has survived an earlier attempt."""
        log.warning("memory ran out, so the job of runner %s is ended", job.runner)
        by_force, job.ended_at = job.ended_at is not None, time.monotonic()
        job.awaits_ending = False
        self._neighbours.publish(list(self._candidates()))
        try:
            await job.end(by_force)
        except (BackendError, OSError) as error:
            log.warning("the job of runner %s cannot be ended: %s", job.runner, error)
            job.awaits_ending = not by_force
        job.ended_at = time.monotonic()
        self._context.changed()

    async def _look_on_macos(self) -> float:
        """Only note which job overran, since macOS swaps without limit and kills no job."""
        victim = choose_victim(self._candidates(), [MACHINE])
        if victim and (job := self._job_of(victim)):
            reading = await asyncio.to_thread(memory.read_macos)
            if reading.pressure in (Pressure.WARNING, Pressure.CRITICAL):
                used = max(job.used, job.incident.used if job.incident else 0)
                job.incident = Incident(IncidentType.CAUSED_PRESSURE, used, self._size_of(job))
        return MACOS_INTERVAL

    def _size_of(self, job: WatchedJob) -> int:
        return memory_size(self._context, job.runner)


class Neighbours:
    """Shares the candidates of a machine's hosts, so that all the hosts choose the same victim.

    Files carry the candidates, because over SSH each host is served by a process of its own.
    """

    def __init__(self, context: BackendContext) -> None:
        self._context = context
        self._has_published = False

    def publish(self, candidates: Sequence[Candidate]) -> None:
        over = [candidate for candidate in candidates if candidate.excess > 0]
        if self._others and (over or self._has_published):
            self._has_published, path = bool(over), self._path(self._context.host)
            # If this fails, each host chooses among its own jobs.
            with contextlib.suppress(OSError):
                path.parent.mkdir(mode=0o700, exist_ok=True)
                write_atomically(path, json.dumps(over))

    def candidates(self) -> Iterator[Candidate]:
        for path in map(self._path, self._others):
            with contextlib.suppress(OSError, ValueError, TypeError):
                if abs(time.time() - path.stat().st_mtime) < RECENT:
                    yield from (Candidate(*each) for each in json.loads(path.read_text()))

    @property
    def _others(self) -> set[str]:
        return self._context.config.neighbours.keys() - {self._context.host}

    def _path(self, host: str) -> Path:
        return self._context.config.state_dir / "overruns" / f"{host}.json"
