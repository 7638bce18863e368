"""The real daemon inside the test's own process, on a clock that the test can push forward."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress

from app.clock import Clock
from app.daemon import running
from app.settings.live import LiveSettings
from app.simulator import Simulator
from tests.support.clock import in_threads, settle
from tests.support.stable import Stable

PATIENCE = 3  # real seconds, after which work that has not ended is taken to hang


class HurriedClock(Clock):
    """It runs at the usual pace, as real processes need, plus whatever is skipped."""

    def __init__(self):
        self._skipped = 0.0
        self._timeouts = set()
        self._hanging = set()
        self.wrong_by = 0.0  # of the daemon's wall clock alone

    @property
    def skipped(self):
        return self._skipped

    @skipped.setter
    def skipped(self, seconds):
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(timeout.when() - (seconds - self._skipped))
        self._skipped = seconds

    def true_time(self):
        return time.time() + self.skipped

    def now(self):
        return self.true_time() + self.wrong_by

    def monotonic(self):
        return time.monotonic() + self.skipped

    async def sleep(self, seconds):
        await self.wait(asyncio.Event(), seconds)

    async def wait(self, wake, seconds):
        deadline = self.monotonic() + seconds
        await asyncio.sleep(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline - self.monotonic()) as timeout:
                self._timeouts.add(timeout)
                try:
                    await wake.wait()
                finally:
                    self._timeouts.remove(timeout)
        wake.clear()

    async def until(self, check, within, step=1.0):
        """Let up to `within` seconds pass until `check()`.

        They pass quickly, except the last few, which a slow machine's real processes may need.
        None is skipped while the daemon is at work, or a busy machine's host would seem silent.
        """
        deadline, unhurried = self.monotonic() + within, min(within / 3, 30)
        await self._catch_up()
        while not check():
            left = deadline - self.monotonic()
            assert left > 0, f"not within {within} s"
            self.skipped += max(0, min(step, left - unhurried))
            await asyncio.sleep(0.03)
            await self._catch_up()

    async def skip(self, seconds, step=1.0):
        end = self.monotonic() + seconds
        await self.until(lambda: self.monotonic() >= end, float("inf"), step)

    async def _catch_up(self):
        try:
            async with asyncio.timeout(PATIENCE):
                await settle(ignored=self._hanging)
        except TimeoutError:
            self._hanging = in_threads()


class Hurried(Stable):
    def __init__(self, folder, virtual_clock=None):
        """A `VirtualClock` does for a test that starts no process."""
        self.clock = virtual_clock or HurriedClock()
        sim = Simulator(self.clock.now if virtual_clock else self.clock.true_time)
        super().__init__(folder, sim)

    @asynccontextmanager
    async def running(self, **changes):
        self.configure(**changes)
        async with running(LiveSettings(self.config_path, {}), self.clock) as daemon:
            self.url, self.services = daemon.url, daemon.services
            self.sim.app.webhook_url = f"{self.url}/webhook"
            yield self.sim
