"""Makes time a dependency, so that every loop can also run on a virtual clock."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable


class Clock:
    def now(self) -> float:
        """Return epoch seconds, for times that are stored or shown. This clock can jump."""
        return time.time()

    def monotonic(self) -> float:
        """Return seconds that never jump, for timers held in memory."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, wake: asyncio.Event, seconds: float) -> None:
        """Sleep until `wake` is set or the time is up, and then clear `wake` for the next wait."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await wake.wait()
        wake.clear()


class DutyCycle:
    """Keeps a loop's work to a share of the time, however often the loop is woken.

    After a quiet spell a few rounds need no rest, so a lone event is never kept waiting.
    """

    SHARE = 1 / 16
    BURST = 0.25  # A loop may owe this many seconds of rest before it must sleep.

    def __init__(self, clock: Clock, longest_rest: float) -> None:
        self._clock = clock
        self._longest_rest = longest_rest
        self._rested_at = -math.inf

    async def rest(self, began: float) -> None:
        """Rest after work that started at the monotonic time `began`."""
        now = self._clock.monotonic()
        rested_at = max(self._rested_at, began) + (now - began) / self.SHARE
        self._rested_at = min(rested_at, now + self.BURST + self._longest_rest)
        await self._clock.sleep(self._rested_at - self.BURST - now)


class Signal:
    """Tells listeners that something changed, without saying what."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

    def connect(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def send(self) -> None:
        for listener in self._listeners:
            listener()
