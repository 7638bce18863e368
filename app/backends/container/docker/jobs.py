"""Holds the jobs in an engine's containers to their sizes: their CPU shares, and who ends first."""

import asyncio
import contextlib
from collections.abc import Awaitable, Collection, Sequence
from itertools import dropwhile
from pathlib import Path

import psutil

from app.backends.base import BackendContext
from app.backends.container.docker.configs import cpu_shares
from app.backends.container.docker.engine import Engine, unless_missing
from app.backends.container.docker.stats import ContainerStats
from app.backends.machine import cgroups, memory
from app.backends.machine.meter import total_memory
from app.backends.machine.oom import OomKiller, WatchedJob, memory_size
from app.model.instance import Incident, IncidentKind
from app.scaler.hosts.backend import BackendError

EXEC_TIMEOUT = 2.0

# These scripts start no program, so that they work with no memory or pids to spare.
_SET_SCORE = 'for p in /proc/[0-9]*; do echo "$0" >"$p/oom_score_adj"; done 2>/dev/null'
_END_JOB = """
for p in /proc/[0-9]*; do
    read -r name <"$p/comm" || continue
    case $name in
    Runner.Listener) kill -INT "${p##*/}" ;;
    Runner.Worker) ;;
    *) [ "${p##*/}" = $$ ] || kill -KILL "${p##*/}" ;;
    esac
done 2>/dev/null
"""


class ContainerJob(WatchedJob):
    def __init__(
        self, runner: str, engine: Engine, ids: Sequence[str], own: Sequence[Sequence[Path]]
    ) -> None:
        """`ids` are its runner's container and any sidecar. `own` has each one's cgroups."""
        super().__init__(runner, own[0][1:])
        self.ids = ids
        self.folders = [folders[0] for folders in own] if all(own) else []
        self.has_own_limit = any(map(cgroups.memory_limit, self.folders)) or not self.folders
        self.shares: int | None = None
        self._engine = engine
        self._scored: int | None = None
        self._differing: set[str] = set()

    def measure(self, size: int) -> None:
        """Where its cgroups are hidden from the daemon, the engine's slower figures serve."""
        if self.folders:
            self.measured(sum(cgroups.memory_used(folder) or 0 for folder in self.folders))
            if any(map(cgroups.oom_kills, self.folders)):
                self.lost_a_process(size)

    async def set_oom_score_adj(self, score: int) -> None:
        """Each new step has the score of the launch. A process that refuses one is tried once."""
        listing = memory.read_text(self.folders[0] / "cgroup.procs") if self.folders else ""
        differing = {p for p in listing.split() if memory.oom_score_adj_of(int(p)) != score}
        if score != self._scored or differing - self._differing:
            self._scored, self._differing = score, differing
            await asyncio.gather(*(self._run(each, _SET_SCORE, str(score)) for each in self.ids))

    async def end(self, by_force: bool) -> None:
        runner, *sidecars = self.ids
        ending = self._kill(runner) if by_force else self._run(runner, _END_JOB)
        await asyncio.gather(ending, *map(self._kill, sidecars))

    async def set_shares(self, shares: int) -> None:
        for each in self.ids:
            change = {"CpuShares": shares}
            async with self._engine.request("POST", f"containers/{each}/update", json=change):
                pass

    async def _run(self, container: str, *script: str) -> None:
        """As root, since the official image lets a job use sudo."""
        async with self._engine.asking(EXEC_TIMEOUT) as docker:
            command = ["/bin/sh", "-c", *script]
            execution = await docker.containers.container(container).exec(command, user="0")
            await execution.start(detach=True)

    async def _kill(self, container: str) -> None:
        async with self._engine.asking() as docker:
            with unless_missing():
                await docker.containers.container(container).kill()


class ContainerJobs:
    def __init__(self, context: BackendContext, engine: Engine) -> None:
        self.by_container: dict[str, ContainerJob] = {}
        self._context = context
        self._engine = engine
        self._watched: list[ContainerJob] = []  # They run, and on this machine's kernel.
        self._killer = OomKiller(context, lambda: self._watched, self._measure)
        context.spawn(self._killer.run(), "watch memory")

    async def follow(self, runner: str, ids: Sequence[str], stats: ContainerStats) -> None:
        """Call this at each look at a runner that has a job."""
        job = self.by_container.get(ids[0]) or await self._begin(runner, ids)
        if not job.folders and stats.activity:
            job.measured(stats.activity.memory_bytes or 0)
        if stats.process_limit and stats.processes >= stats.process_limit and not job.incident:
            job.incident = Incident(IncidentKind.PROCESSES, stats.processes, stats.process_limit)
            self._context.spawn(_if_possible(job.end(by_force=True)), f"end the job of {runner}")

    def share_cpus(self) -> None:
        """Give each job the shares of its size, which may not be the size of its launch."""
        for job in self.by_container.values():
            size = self._context.sizes.get(job.runner)
            if size and (shares := cpu_shares(size)) != job.shares:
                job.shares = shares
                self._context.spawn(_if_possible(job.set_shares(shares)), f"resize {job.runner}")

    def stop_watching(self, container: str) -> None:
        self._watched = [job for job in self._watched if job.ids[0] != container]

    def keep(self, containers: Collection[str]) -> None:
        for gone in self.by_container.keys() - containers:
            self.stop_watching(gone)
            del self.by_container[gone]

    async def _begin(self, runner: str, ids: Sequence[str]) -> ContainerJob:
        is_here = await self._shares_our_kernel()
        own = [await self._cgroups_of(each) if is_here else [] for each in ids]
        job = ContainerJob(runner, self._engine, ids, own)
        if self.by_container.setdefault(ids[0], job) is job and is_here:
            self._watched.append(job)
            self._killer.wake()
        self.share_cpus()
        return self.by_container[ids[0]]

    async def _shares_our_kernel(self) -> bool:
        """An engine in a virtual machine has a local socket too, but less memory."""
        if not (psutil.LINUX and self._context.config.host.is_local):
            return False
        return (await self._engine.facts()).memory_bytes == total_memory()

    async def _cgroups_of(self, container: str) -> list[Path]:
        """A daemon that is in a container itself may see another process under the same pid."""
        with contextlib.suppress(BackendError):
            async with self._engine.asking() as docker:
                pid = (await docker.containers.get(container))["State"]["Pid"]
            folders = cgroups.cgroups_of(pid, "memory")
            return [*dropwhile(lambda folder: container not in folder.name, folders)]
        return []

    async def _measure(self) -> None:
        for job in self._watched:
            job.measure(memory_size(self._context, job.runner))


async def _if_possible(work: Awaitable[None]) -> None:
    """The container may have ended meanwhile, and Podman 4 cannot update a container."""
    with contextlib.suppress(BackendError):
        await work
