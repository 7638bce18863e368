"""Estimates each queued job's position and start time, in a thread, so that no plan waits."""

import asyncio
from collections.abc import Mapping

from app.clock import Clock
from app.planner import Plan, Snapshot
from app.planner.estimates import estimate
from app.planner.result import Estimate
from app.settings.live import LiveSettings

SHORTEST_REST = 1.0
REST_FACTOR = 20  # Estimating takes at most a twentieth of one core.


class Estimator:
    def __init__(self, settings: LiveSettings, clock: Clock) -> None:
        self.by_job: Mapping[int, Estimate] = {}
        self._settings = settings
        self._clock = clock
        self._latest: tuple[Plan, Snapshot]
        self._planned = asyncio.Event()

    def plan_made(self, plan: Plan, snapshot: Snapshot) -> None:
        self._latest = plan, snapshot
        self._planned.set()

    async def run(self) -> None:
        while True:
            await self._planned.wait()
            self._planned.clear()
            plan, snapshot = self._latest
            if plan.queued or self.by_job:
                began, settings = self._clock.monotonic(), self._settings.current
                self.by_job = await asyncio.to_thread(estimate, snapshot, settings, plan)
                took = min(self._clock.monotonic() - began, 3)
                await self._clock.sleep(max(SHORTEST_REST, took * REST_FACTOR))
