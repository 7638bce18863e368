"""A clock that moves only when told to, for code that uses real sockets and real SQLite.

    clock = VirtualClock()
    task = asyncio.create_task(Part(clock).run())
    await clock.advance(3600)   # fires each timer in turn, and lets the work it starts finish

Work in this process is waited for: the event loop, loopback sockets, aiosqlite and `to_thread`.
Other processes are not.
"""

import asyncio
import functools
import heapq
import itertools
import time

import aiosqlite

from app.clock import Clock

_in_threads = set()


def _track(owner, method):
    """Note each call that is handed to a thread, since the event loop looks idle meanwhile."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def tracked(*args, **kwargs):
        future = asyncio.ensure_future(original(*args, **kwargs))
        _in_threads.add(future)
        future.add_done_callback(_in_threads.discard)
        return future

    setattr(owner, method, tracked)


_track(aiosqlite.Connection, "_execute")
_track(aiosqlite.Connection, "_connect")
_track(aiosqlite.Connection, "close")
_track(asyncio.BaseEventLoop, "run_in_executor")


async def settle(ignored=()):
    """Return once nothing in this process can go on without time passing."""
    loop, quiet = asyncio.get_running_loop(), 0
    while quiet < 2:
        await asyncio.sleep(0)
        quiet = 0 if loop._ready else quiet + 1
        if quiet and (busy := in_threads().difference(ignored)):
            await asyncio.wait(busy, return_when=asyncio.FIRST_COMPLETED)
            quiet = 0


def in_threads():
    loop = asyncio.get_running_loop()
    return {each for each in _in_threads if each.get_loop() is loop}


class VirtualClock(Clock):
    def __init__(self, start=None):
        self._start = float(int(time.time())) if start is None else start
        self._elapsed = 0.0
        self._timers = []
        self._order = itertools.count()

    def now(self):
        return self._start + self._elapsed

    def monotonic(self):
        return 1000 + self._elapsed

    def jump(self, seconds):
        """Move the wall clock alone, as a time service or a person might."""
        self._start += seconds

    async def sleep(self, seconds):
        await (self._timer(seconds) if seconds > 0 else asyncio.sleep(0))

    async def wait(self, wake, seconds):
        if not wake.is_set():
            timer = self._timer(seconds)
            timer.add_done_callback(lambda timer: timer.cancelled() or wake.set())
            try:
                await wake.wait()
            finally:
                timer.cancel()
        wake.clear()

    async def settle(self):
        await settle()

    async def advance(self, seconds):
        end = self._elapsed + seconds
        await self.settle()
        while self._timers and self._timers[0][0] <= end:
            due, _, timer = heapq.heappop(self._timers)
            if not timer.done():
                self._elapsed = max(self._elapsed, due)
                timer.set_result(None)
                await self.settle()
        self._elapsed = end

    async def until(self, check, within, step=1.0):
        """Advance until `check()` is true, and return how many seconds that took."""
        began = self._elapsed
        await self.settle()
        while not check():
            assert self._elapsed - began < within, f"still false after {within} virtual seconds"
            await self.advance(step)
        return self._elapsed - began

    def _timer(self, seconds):
        timer = asyncio.get_running_loop().create_future()
        heapq.heappush(self._timers, (self._elapsed + seconds, next(self._order), timer))
        return timer
