"""Works out a job's usage from successive samples of its listener's tree. It does no I/O."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from app.backends.machine.trees import ProcessSample
from app.model.instance import Activity

WORKER = "Runner.Worker"


class Totals(NamedTuple):
    """The kernel counts these totals for a runner's cgroup, and misses no short-lived process."""

    cpu_s: float
    memory_bytes: int
    # This is false if the runner took memory before its cgroup began to count.
    has_all_memory: bool


class JobMeter:
    """Measures a job.

    The listener's and the worker's memory counts, but their CPU time does not.
    """

    def __init__(self) -> None:
        self.activity: Activity | None = None
        self.jobs = 0  # The meter has seen this many jobs begin.
        self.worker: ProcessSample | None = None  # This is set while the job lasts.
        self._latest_worker: ProcessSample | None = None
        self._listener = 0
        self._last: dict[int, ProcessSample] = {}
        self._totals: Totals | None = None  # These are the totals at the last sample.

    def update(
        self, listener: int, tree: Sequence[ProcessSample], totals: Totals | None = None
    ) -> None:
        now = {process.pid: process for process in tree}
        if listener not in now:  # The listener has ended, and `finish` adds the rest.
            self.worker = None
            return
        workers = (p for p in tree if p.parent == listener and p.name == WORKER)
        # The newest Runner.Worker runs the job. Any older one is a zombie from an earlier job.
        worker = max(workers, key=lambda p: p.started, default=None)
        if worker and not (self._latest_worker and _is_same(worker, self._latest_worker)):
            # Processes that are older than the worker count only from now on.
            self._last = {p.pid: p for p in tree if p.pid == listener or p.started < worker.started}
            self._listener, self._latest_worker = listener, worker
            self.activity, self.jobs = Activity(0, 0, 0), self.jobs + 1
            self._totals = None
        elif not self.worker:
            return
        if totals and self._totals:
            cpu_s = totals.cpu_s - self._totals.cpu_s - self._runners_cpu_since_last(now)
        else:
            cpu_s = self._cpu_since_last(now, worker)
        memory = totals.memory_bytes if totals else 0
        if not (totals and totals.has_all_memory):
            memory = max(memory, memory_of(now))
        self._add(cpu_s, memory)
        self._last, self.worker, self._totals = now, worker, totals

    def finish(self, total_cpu_s: float, totals: Totals | None = None) -> None:
        """Add the last CPU time of an ephemeral runner that has ended.

        `total_cpu_s` covers the listener and all the descendants that were waited for.
        """
        if self._last:
            if totals and self._totals:
                self._add(totals.cpu_s - self._totals.cpu_s, 0)
            else:
                attached = (p for p in self._last.values() if self._listener in self._lineage(p))
                self._add(total_cpu_s - sum(map(_cpu, attached)), 0)
            self._last, self.worker = {}, None

    def _add(self, cpu_s: float, memory: int) -> None:
        assert self.activity
        self.activity = replace(
            self.activity,
            cpu_s=round((self.activity.cpu_s or 0) + max(0, cpu_s), 3),
            memory_bytes=memory,
            peak_memory_bytes=max(self.activity.peak_memory_bytes or 0, memory),
            measured_at=time.monotonic(),
        )

    def _runners_cpu_since_last(self, now: Mapping[int, ProcessSample]) -> float:
        pids = {self._listener, self.worker and self.worker.pid} & now.keys() & self._last.keys()
        return sum(now[pid].own_cpu_s - self._last[pid].own_cpu_s for pid in pids if pid)

    def _cpu_since_last(
        self, now: Mapping[int, ProcessSample], worker: ProcessSample | None
    ) -> float:
        alive = {pid for pid, p in self._last.items() if pid in now and _is_same(p, now[pid])}
        runners = (self._listener, worker and worker.pid)

        def counted(process: ProcessSample) -> float:
            return process.children_cpu_s if process.pid in runners else _cpu(process)

        gained = sum(map(counted, now.values())) - sum(counted(self._last[pid]) for pid in alive)
        # The CPU time of an ended process shows again in the ancestor that waited for it.
        ended = (process for pid, process in self._last.items() if pid not in alive)
        repeated = sum(_cpu(p) for p in ended if alive.intersection(self._lineage(p)))
        reaped = sum(now[pid].children_cpu_s - self._last[pid].children_cpu_s for pid in alive)
        return gained - min(repeated, reaped)

    def _lineage(self, process: ProcessSample) -> Iterator[int]:
        pid = process.pid
        for _ in self._last:  # The loop is bounded, in case a reused pid makes a cycle.
            if pid not in self._last:
                return
            yield pid
            pid = self._last[pid].parent


def memory_of(tree: Mapping[int, ProcessSample]) -> int:
    """Add up a tree's memory. Shared mappings count once, and a fork counts only its own pages."""
    private = 0
    for process in tree.values():
        size = process.private_bytes
        if process.touched_bytes is not None and (parent := tree.get(process.parent)):
            size = min(size, max(process.touched_bytes, size - parent.private_bytes))
        private += size
    return private + max(process.shared_bytes for process in tree.values())


def _cpu(process: ProcessSample) -> float:
    return process.own_cpu_s + process.children_cpu_s


def _is_same(one: ProcessSample, other: ProcessSample) -> bool:
    return (one.pid, one.started) == (other.pid, other.started)
