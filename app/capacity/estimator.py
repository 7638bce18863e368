"""Keeps each queued job's position and start time fresh, aside from the plans themselves."""

import asyncio

from app.clock import Clock
from app.planner.estimates import estimate
from app.scaler.scaler import Scaler
from app.settings.live import LiveSettings

SHORTEST_REST = 1.0
REST_FACTOR = 20  # so that estimating takes at most a twentieth of one core


async def keep_estimating(scaler: Scaler, settings: LiveSettings, clock: Clock) -> None:
    planned = asyncio.Event()
    scaler.changed.connect(planned.set)
    while True:
        await planned.wait()
        planned.clear()
        if scaler.plan.queued or scaler.estimates:
            began = clock.monotonic()
            scaler.estimates = await asyncio.to_thread(
                estimate, scaler.snapshot, settings.current, scaler.plan
            )
            await clock.sleep(max(SHORTEST_REST, min(clock.monotonic() - began, 3) * REST_FACTOR))
