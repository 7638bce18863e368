"""Holds the jobs in containers to their sizes, by CPU shares and by the order of memory kills."""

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
from app.model.instance import Incident, IncidentType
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
        """`ids` names the runner's container and any sidecar. `own` lists the cgroups of each."""
        super().__init__(runner, own[0][1:])
        self.ids = ids
        self.folders = [folders[0] for folders in own] if all(own) else []
        self.has_own_limit = any(map(cgroups.memory_limit, self.folders)) or not self.folders
        self.shares: int | None = None
        self._engine = engine
        self._scored: int | None = None
        self._differing: set[str] = set()

    def measure(self, size: int) -> None:
        """Measure the job's memory.

        If its cgroups are hidden, the engine's slower figures are used.
        """
        if self.folders:
            self.measured(sum(cgroups.memory_used(folder) or 0 for folder in self.folders))
            if any(map(cgroups.oom_kills, self.folders)):
                self.lost_a_process(size)

    async def set_oom_score_adj(self, score: int) -> None:
        """Give the score to the job's processes, also new steps, which begin with the old one.

        A process that refuses the score is tried only once.
        """
        listing = memory.read_kernel_file(self.folders[0] / "cgroup.procs") if self.folders else ""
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
        """Run a script in a container as root, since the official image lets a job use sudo."""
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
        self._watched: list[ContainerJob] = []  # These jobs are running on this machine's kernel.
        self._killer = OomKiller(context, lambda: self._watched, self._measure)
        context.spawn(self._killer.run(), "watch memory")

    async def follow(self, runner: str, ids: Sequence[str], stats: ContainerStats) -> None:
        """Update the job of a working runner, and end the job if it has too many processes."""
        job = self.by_container.get(ids[0]) or await self._begin(runner, ids)
        if not job.folders and stats.activity:
            job.measured(stats.activity.memory_bytes or 0)
        if stats.process_limit and stats.processes >= stats.process_limit and not job.incident:
            job.incident = Incident(IncidentType.PROCESSES, stats.processes, stats.process_limit)
            self._context.spawn(_if_possible(job.end(by_force=True)), f"end the job of {runner}")

    def share_cpus(self) -> None:
        """Give each job the CPU shares of its size, which may have changed since its launch."""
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
        """Compare the memory too, since an engine in a virtual machine also has a local socket."""
        if not (psutil.LINUX and self._context.config.host.is_local):
            return False
        return (await self._engine.facts()).memory_bytes == total_memory()

    async def _cgroups_of(self, container: str) -> list[Path]:
        """Return a container's cgroups, or none if they cannot be seen from here.

        Their names are checked, because a daemon in a container may see another process under that
        pid.
        """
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
    """Ignore a failure, since the container may have ended and Podman 4 cannot update one."""
    with contextlib.suppress(BackendError):
        await work
