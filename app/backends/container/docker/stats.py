"""Measures what a runner's containers use, from the engine's figures."""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from app.backends.base import BackendContext
from app.backends.container.docker.engine import Engine
from app.backends.container.launch import LISTENER_CPU, WORKER_CPU
from app.model.instance import Activity, Phase
from app.scaler.hosts.backend import BackendError

# These are the seconds between samples. The figures vanish with the container, so a young job is
# sampled most often.
SHORTEST, LONGEST, WHILE_IDLE = 1.0, 5.0, 60.0


class Figures(NamedTuple):
    cpu_s: float
    memory_bytes: int
    processes: int  # Threads count too.
    process_limit: int  # This is 0 if the engine reports no limit.


class ContainerStats:
    def __init__(self, context: BackendContext, engine: Engine) -> None:
        self.activity: Activity | None = None
        # These two describe the runner's container, and not a sidecar.
        self.processes = self.process_limit = 0
        self._context = context
        self._engine = engine
        self._cpu_before_job = LISTENER_CPU
        self._working_since: float | None = None
        self._sampled_at = -math.inf
        self._sampling: asyncio.Task[None] | None = None

    def poll(self, container_ids: Sequence[str], phase: Phase) -> Activity | None:
        """Return the latest figures, and start any sample that is due in the background."""
        now, interval = time.monotonic(), WHILE_IDLE
        if phase is Phase.WORKING:
            self._working_since = self._working_since or now
            interval = min(max(SHORTEST, (now - self._working_since) / 10), LONGEST)
        is_free = self._sampling is None or self._sampling.done()
        if is_free and phase is not Phase.STARTING and now >= self._sampled_at + interval:
            self._sampled_at = now
            self._sampling = self._context.spawn(self._sample(container_ids), "measure a runner")
        return self.activity

    async def _sample(self, container_ids: Sequence[str]) -> None:
        with contextlib.suppress(BackendError):
            replies = await asyncio.gather(*map(self._stats, container_ids))
            figures = [(each.cpu_s, each.memory_bytes) for each in replies]
            self.processes, self.process_limit = replies[0].processes, replies[0].process_limit
            cpu, memory = map(sum, zip(*figures, strict=True))
            if not figures[0][0]:  # The container has exited.
                return
            if self._working_since is None:
                self._cpu_before_job = cpu
                return
            before = self.activity or Activity()
            self.activity = Activity(
                cpu_s=max(before.cpu_s or 0.0, cpu - self._cpu_before_job - WORKER_CPU),
                memory_bytes=int(memory),
                peak_memory_bytes=max(before.peak_memory_bytes or 0, int(memory)),
                measured_at=time.monotonic(),
            )

    async def _stats(self, container_id: str) -> Figures:
        path, query = f"containers/{container_id}/stats", {"stream": "false", "one-shot": "true"}
        async with self._engine.request("GET", path, params=query) as response:
            stats = await response.json(content_type=None)
            cpu_s = stats["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9
            pids = stats.get("pids_stats") or {}
            processes = pids.get("current", 0), pids.get("limit", 0)
            return Figures(cpu_s, held(stats["memory_stats"]), *processes)


def held(memory: dict[str, Any]) -> int:
    """Return the memory in use, without cached files. Only cgroup v1 has the `total_` names."""
    parts = memory.get("stats") or {}
    cached = (parts.get(f"total_{n}", parts.get(n, 0)) for n in ("active_file", "inactive_file"))
    return max(0, int(memory.get("usage", 0) - sum(cached)))
