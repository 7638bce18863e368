"""Measures the jobs of a host's runners every second, and sleeps while there are none."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, cast

from app.backends.base import BackendContext
from app.backends.machine import memory
from app.backends.machine.cgroups import process_limit
from app.backends.machine.oom import OomKiller, memory_size
from app.backends.machine.trees import Kinship, ProcessSample, ProcessTrees, has_memory
from app.backends.machine.usage import JobMeter
from app.backends.machine.victim import VICTIM_SCORE
from app.backends.process.jobs import ProcessJob, niceness
from app.backends.process.runner import ManagedRunner
from app.clock import Clock, DutyCycle
from app.model.instance import Incident, IncidentType
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost

log = logging.getLogger(__name__)

INTERVAL = 1.0
FIRST_INTERVAL = 0.2  # This interval applies until a runner's first worker shows.
SMALLEST_VICTIM = 100 * 10**6
TIME_TO_DIE = 2.5
# This many processes, such as the runner's shell, count against its limit but are not in the job's
# tree.
OUTSIDE_THE_TREE = 4


class Measured(NamedTuple):
    listener: int
    runner: ManagedRunner | None  # This is None for an adopted runner.
    usage: JobMeter

    @property
    def kinship(self) -> Kinship | None:
        if not (runner := self.runner):
            return None
        return Kinship(runner.record.uid, runner.record.owns_user, runner.mark)


class Suspect(NamedTuple):
    """The kernel has probably killed one of the processes `pids` of this job."""

    job: ProcessJob
    pids: set[int]
    until: float


def _count_oom_kills(jobs: Collection[ProcessJob]) -> dict[ProcessJob, int]:
    """Return each job's count of out-of-memory kills, reading a shared cgroup's count only once."""
    one_of_each = {job.scopes: job for job in jobs}
    counts = {scopes: job.oom_kills() for scopes, job in one_of_each.items()}
    return {job: counts[job.scopes] for job in jobs}


class Sampler:
    def __init__(self, context: BackendContext, working: Callable[[], Iterable[Measured]]) -> None:
        self._context = context
        self._working = working
        self._trees = ProcessTrees()
        # A key is the job's meter and the job's number.
        self._jobs: dict[tuple[JobMeter, int], ProcessJob] = {}
        self._oom_kills: dict[ProcessJob, int] = {}
        self._suspect: Suspect | None = None
        self._killer = OomKiller(context, lambda: list(self._jobs.values()), self._sample)
        self._sharing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._wake = asyncio.Event()

    def notice_new_jobs(self) -> None:
        """Sample a new job at once, so that a job shorter than the interval is measured too."""
        if any(not job.usage.worker for job in self._working()):
            self._wake.set()

    def notice_kills(self) -> None:
        """Look for kernel kills now, since a runner can be removed before the next sample."""
        self._find_suspect()
        self._blame()

    async def run(self) -> None:
        duty = DutyCycle(Clock(), FIRST_INTERVAL)
        self._context.spawn(self._killer.run(), "watch memory")
        while True:
            self._wake.clear()
            began = time.monotonic()
            await self._sample()
            await self._end_fork_bombs()
            if self._jobs and (self._sharing is None or self._sharing.done()):
                self._sharing = self._context.spawn(self._share_cpus(), "share CPUs")
            await duty.rest(began)
            jobs = list(self._working())
            interval = INTERVAL if all(job.usage.activity for job in jobs) else FIRST_INTERVAL
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval if jobs or self._jobs else None):
                    await self._wake.wait()

    async def _sample(self) -> None:
        async with self._turn:
            working = list(self._working())
            roots = {each.listener: each.kinship for each in working}
            with contextlib.suppress(OSError):  # If sampling fails, the jobs stay unmeasured.
                self._record(working, await asyncio.to_thread(self._trees.sample, roots))

    def _record(self, working: Sequence[Measured], trees: dict[int, list[ProcessSample]]) -> None:
        self._find_suspect()
        earlier, self._jobs = self._jobs, {}
        for listener, runner, usage in working:
            usage.update(listener, trees[listener], runner.totals(listener) if runner else None)
            if usage.worker:
                if (key := (usage, usage.jobs)) not in earlier:
                    self._killer.wake()
                job = self._jobs[key] = earlier.get(key) or ProcessJob(runner, listener, usage)
                job.sampled(trees[listener])
        known = {job: self._oom_kills[job] for job in self._jobs.values() if job in self._oom_kills}
        self._oom_kills = known | _count_oom_kills(set(self._jobs.values()) - known.keys())
        self._blame()

    def _find_suspect(self) -> None:
        """Guess which job the kernel has hit, by ranking the jobs as the kernel does.

        Only root may ask the kernel which process it killed for memory.
        """
        before, self._oom_kills = self._oom_kills, _count_oom_kills(self._oom_kills)
        if not (jobs := [job for job in before if self._oom_kills[job] > before[job]]):
            return

        def rank(job: ProcessJob) -> tuple[bool, int]:
            largest = max((process.private_bytes for process in job.tree), default=0)
            return job.score == VICTIM_SCORE, largest - memory_size(self._context, job.runner)

        job = max(jobs, key=rank)
        smallest = 1 if job.score == VICTIM_SCORE else SMALLEST_VICTIM
        pids = {process.pid for process in job.tree if process.private_bytes >= smallest}
        self._suspect = Suspect(job, pids, time.monotonic() + TIME_TO_DIE)

    def _blame(self) -> None:
        suspect = self._suspect
        if suspect and time.monotonic() < suspect.until and not all(map(has_memory, suspect.pids)):
            suspect.job.lost_a_process(memory_size(self._context, suspect.job.runner))
            suspect.job.report()

    async def _end_fork_bombs(self) -> None:
        """End jobs that have too many processes. The kernel's limit is by user, and not by job."""
        host = cast("ProcessHost", self._context.config.host)
        limit = process_limit(host.max_processes)
        for job in list(self._jobs.values()):
            if job.runner and job.threads >= limit - OUTSIDE_THE_TREE:
                log.warning("the job of runner %s has too many processes, and is ended", job.runner)
                job.incident = job.incident or Incident(IncidentType.PROCESSES, job.threads, limit)
                with contextlib.suppress(BackendError, OSError):  # The next sample tries again.
                    await job.end(by_force=True)

    async def _share_cpus(self) -> None:
        if memory.read_kernel_file("/proc/sys/kernel/sched_autogroup_enabled").strip() != "1":
            return
        sizes = self._context.sizes
        jobs = (job for job in self._jobs.values() if not (job.cgroup and job.cgroup.shares_cpus))
        weights = {job: sizes[job.runner].cpu_weight for job in jobs if job.runner in sizes}
        for job, weight in weights.items():
            # If this fails, the job keeps an equal share.
            with contextlib.suppress(BackendError, OSError):
                await job.set_niceness(niceness(weight, max(weights.values())))
