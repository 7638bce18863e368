"""Background steps, one at a time per subject, so that nothing slow holds up the next plan."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from app.backends.base import BackendError
from app.clock import Clock
from app.github.errors import GitHubError
from app.scaler.backoffs import pause_after
from app.store.database import StoreError

log = logging.getLogger(__name__)

Work = Callable[[], Coroutine[Any, Any, None]]

LONGEST_RETRY = 15.0


class Chores:
    """A chore that fails is not repeated until a pause is over; its caller simply asks again."""

    def __init__(self, tasks: asyncio.TaskGroup, clock: Clock, done: Callable[[], None]) -> None:
        self._tasks = tasks
        self._clock = clock
        self._done = done
        self._running: set[Hashable] = set()
        self._failures: dict[Hashable, tuple[int, float]] = {}  # how many, and when to retry

    def is_running(self, subject: Hashable) -> bool:
        return subject in self._running

    def start(self, subject: Hashable, doing: str, work: Work) -> bool:
        _, retry_at = self._failures.get(subject, (0, 0.0))
        if subject in self._running or self._clock.monotonic() < retry_at:
            return False
        self._running.add(subject)
        self._tasks.create_task(self._run(subject, doing, work), name=doing)
        return True

    def forget(self, subject: Hashable) -> None:
        self._failures.pop(subject, None)

    async def _run(self, subject: Hashable, doing: str, work: Work) -> None:
        try:
            await work()
            self.forget(subject)
        except (BackendError, GitHubError, StoreError) as error:
            failures = self._failures.get(subject, (0, 0.0))[0] + 1
            retry_at = self._clock.monotonic() + pause_after(failures, LONGEST_RETRY)
            self._failures[subject] = failures, retry_at
            if failures == 1:
                log.warning("%s failed, and will be retried: %s", doing, error)
        finally:
            self._running.discard(subject)
            self._done()
