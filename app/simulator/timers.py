"""Timers for any clock. Each callback runs once, in order, and sees its due time as now."""

import asyncio
import heapq
import itertools
from collections.abc import Callable
from contextlib import suppress

DAY = 86400.0
# Sleeps are bounded, because a test can move its clock without notice, or stop it just short of a
# due time.
SHORTEST_SLEEP, LONGEST_SLEEP = 0.001, 0.25


class SimTimers:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._heap: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._firing_at: float | None = None
        self._changed = asyncio.Event()

    def now(self) -> float:
        return self._clock() if self._firing_at is None else self._firing_at

    def after(self, seconds: float, callback: Callable[[], object]) -> None:
        heapq.heappush(self._heap, (self.now() + seconds, next(self._order), callback))
        self._changed.set()

    def tick(self) -> None:
        while self._heap and self._heap[0][0] <= self._clock():
            self._firing_at, _, callback = heapq.heappop(self._heap)
            try:
                callback()
            finally:
                self._firing_at = None

    async def keep_ticking(self) -> None:
        while True:
            self.tick()
            self._changed.clear()
            sleep = min(self._heap[0][0] - self._clock(), LONGEST_SLEEP) if self._heap else None
            with suppress(TimeoutError):
                async with asyncio.timeout(None if sleep is None else max(sleep, SHORTEST_SLEEP)):
                    await self._changed.wait()
