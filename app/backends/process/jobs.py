"""Holds a job's tree of processes to the job's size, acting as the job's own user."""

import contextlib
import math
import os
from collections.abc import Iterable, Sequence

from app.backends.machine import cgroups, memory
from app.backends.machine.headroom import headrooms
from app.backends.machine.oom import WatchedJob
from app.backends.machine.trees import ProcessSample
from app.backends.machine.usage import JobMeter
from app.backends.machine.victim import STEP_SCORE_VARIABLE, oom_score_adj
from app.backends.process.runner import ManagedRunner
from app.model.size import JobSize
from app.scaler.hosts.backend import BackendError

NICE_STEP = 1.25  # Each step of niceness divides a process's CPU weight by this factor.
NICEST = 19


def niceness(weight: float, heaviest: float) -> int:
    return min(round(math.log(heaviest / weight, NICE_STEP)), NICEST)


def step_score(size: JobSize | None) -> dict[str, str]:
    """Return the variable that makes the kernel rank a runner's steps by their size."""
    totals = [room.total for room in headrooms(cgroups.cgroups_of(os.getpid(), "memory")).values()]
    if not (size and size.memory_bytes and totals):
        return {}
    return {STEP_SCORE_VARIABLE: str(oom_score_adj(size.memory_bytes, min(totals)))}


class ProcessJob(WatchedJob):
    def __init__(self, runner: ManagedRunner | None, listener: int, usage: JobMeter) -> None:
        """`runner` is None for an adopted runner's job, which has no size and is only measured."""
        super().__init__(runner.name if runner else "", cgroups.cgroups_of(listener, "memory"))
        self.tree: Sequence[ProcessSample] = ()
        # This is None unless the job is in a cgroup of its own.
        self.cgroup = runner.cgroup if runner and runner.totals(listener) else None
        # A runner's cgroup has no memory limit, so memory can run out only in its parent.
        if self.cgroup:
            self.shared_cgroup = self.cgroup.path.parent
        self._managed = runner
        self._listener = listener
        self._usage = usage
        self._number = usage.jobs
        self._niceness: dict[int, int] = {}  # The keys are session ids.

    @property
    def threads(self) -> int:
        counted = self.cgroup.processes if self.cgroup else 0
        return counted or sum(process.threads for process in self.tree)

    def sampled(self, tree: Sequence[ProcessSample]) -> None:
        """Record a sample of the job's processes. The job's meter must have been updated first."""
        self.tree, activity = tree, self._usage.activity
        self.measured((activity and activity.memory_bytes) or 0)
        self.report()

    def report(self) -> None:
        """Add the job's incidents to its runner's activity, unless a later job has begun."""
        if self._usage.activity and self._usage.jobs == self._number:
            self._usage.activity = self.added_to(self._usage.activity)

    def oom_kills(self) -> int:
        """Return the out-of-memory kills of the nearest cgroup with a count, or of the machine."""
        counts = (cgroups.oom_kills(cgroup) for cgroup in self.cgroups)
        nearest = next((count for count in counts if count is not None), None)
        return memory.oom_kills() if nearest is None else nearest

    async def set_oom_score_adj(self, score: int) -> None:
        others = [pid for pid in self._steps() if memory.oom_score_adj_of(pid) not in (None, score)]
        if others:
            await self._call("set_oom_score_adj", score, *others)

    async def set_niceness(self, nice: int) -> None:
        """Set the niceness of the job's autogroups, by which Linux shares CPUs between sessions."""
        members = {process.session: process.pid for process in reversed(self.tree)}
        due = {s: pid for s, pid in members.items() if self._niceness.get(s, 0) != nice}
        if due:
            self._niceness = dict.fromkeys(members, nice)
            await self._call("set_autogroups", nice, *due.values())

    async def end(self, by_force: bool) -> None:
        self.report()
        if not by_force:
            await self._call("end_job", self._listener, *self._steps())
        elif self._managed:
            # A whole process group is signalled at once, so no process escapes by forking.
            groups = {process.group for process in self.tree if process.group > 1}
            with contextlib.suppress(BackendError):
                await self._managed.user.kill_groups(groups)
            await self._managed.kill_all()

    def _steps(self) -> Iterable[int]:
        runners = self._listener, self._usage.worker and self._usage.worker.pid
        return (process.pid for process in self.tree if process.pid not in runners)

    async def _call(self, function: str, *arguments: int) -> None:
        if self._managed:
            await self._managed.user.call(function, *arguments)
