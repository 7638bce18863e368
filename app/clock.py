"""Time as a dependency, so that every loop can also run on a virtual clock."""

import asyncio
import contextlib
import time
from collections.abc import Callable

REST_FACTOR = 7


class Clock:
    def now(self) -> float:
        """Epoch seconds, for what is stored or shown. It can jump."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that never jump, for timers held in memory."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def rest(self, began: float, longest: float) -> None:
        """After a loop's work, so that it takes an eighth of the time however often it is woken."""
        await self.sleep(min((self.monotonic() - began) * REST_FACTOR, longest))

    async def wait(self, wake: asyncio.Event, seconds: float) -> None:
        """Sleep until `wake` is set or the time is up, and clear it for the next wait."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await wake.wait()
        wake.clear()


class Signal:
    """Tells listeners that something changed, without saying what."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

    def connect(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def send(self) -> None:
        for listener in self._listeners:
            listener()
