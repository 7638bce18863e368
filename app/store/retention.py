"""Deletes rows that are past their retention, in steps so small that no write waits long."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from app.clock import Clock
from app.store.errors import StoreError

log = logging.getLogger(__name__)

INTERVAL = 600.0
STEP_ROWS = 500
STEP_PAUSE = 0.1


class Prunable(Protocol):
    async def prune(self, before: float, limit: int) -> int: ...


async def keep_pruned(
    stores: Sequence[Prunable], clock: Clock, cutoff: Callable[[], float | None]
) -> None:
    """Prune the stores on a timer. `cutoff` gives the oldest time to keep, or None to keep all."""
    while True:
        await clock.sleep(INTERVAL)
        try:
            for store in stores:
                while (before := cutoff()) and await store.prune(before, STEP_ROWS):
                    await clock.sleep(STEP_PAUSE)
        except StoreError as error:
            log.warning("old history was not pruned: %s", error)
