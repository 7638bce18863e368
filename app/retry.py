"""Queues background tasks and retries those that fail. Tasks with the same key never overlap."""

import asyncio
import logging
import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import TTLCache

from app.backoff import backoff_delay
from app.clock import Clock
from app.model.health import ErrorCategory
from app.model.problem import Problem

log = logging.getLogger(__name__)


class RetryableError(Exception):
    """Something outside the daemon failed. The text is a sentence for people."""

    retry_in = 0.0  # Another try is pointless before this many seconds have passed.
    longest_retry = math.inf  # The back-off after this error is at most this many seconds.
    # These four fields describe the problem that a person is shown if the error lasts.
    subject = "daemon"
    kind = ErrorCategory.OTHER
    headline = "A background task is failing."
    next_step = "Stablehand tries again by itself."

    def report(self, now: float, earlier: Problem | None = None) -> Problem:
        """Return this error as a problem. If `earlier` is the same problem, keep its start time."""
        return Problem(
            "error",
            self.subject,
            self.kind,
            self.headline,
            self.next_step,
            detail=str(self),
            since=earlier.since if earlier and earlier.topic == self.kind else now,
            retry_at=now + self.retry_in if self.retry_in else None,
        )


@dataclass(frozen=True, slots=True)
class Task:
    key: Hashable
    doing: str  # This phrase names the work in the log.
    work: Callable[[], Awaitable[None]]
    longest_retry: float = 30.0
    priority: int = 0  # A lower number is more urgent.
    # The task waits to enter this context, and holds it while it runs.
    turn: Callable[[], AbstractAsyncContextManager[object]] = nullcontext


class _Queued(NamedTuple):
    priority: int
    due: float
    waiting: asyncio.Task[None]


class RetryQueue:
    def __init__(self, tasks: asyncio.TaskGroup, clock: Clock) -> None:
        self._tasks = tasks
        self._clock = clock
        self._queued: dict[Hashable, _Queued] = {}
        self._locks = WeakValueDictionary[Hashable, asyncio.Lock]()
        self._running: set[Hashable] = set()
        self._failures = Counter[Hashable]()
        self._logged = TTLCache[str, bool](1000, 600, clock.monotonic)

    def add(self, task: Task, delay: float = 0.0) -> None:
        """Run a task after `delay`, unless its key is already queued as soon and as urgently."""
        due = self._clock.monotonic() + delay
        if queued := self._queued.get(task.key):
            if queued.priority <= task.priority and queued.due <= due:
                return
            queued.waiting.cancel()
            due = min(due, queued.due)
        waiting = self._tasks.create_task(self._run(task, due), name=task.doing)
        self._queued[task.key] = _Queued(task.priority, due, waiting)

    def ensure(self, task: Task) -> None:
        """Add a task unless it is queued, so that asking again never shortens a back-off."""
        if task.key not in self:
            self.add(task)

    def is_failing(self, key: Hashable) -> bool:
        return key in self._failures

    def __contains__(self, key: Hashable) -> bool:
        return key in self._queued or key in self._running

    async def _run(self, task: Task, due: float) -> None:
        if (delay := due - self._clock.monotonic()) > 0:
            await self._clock.sleep(delay)
        # A task stays queued until it gets its turn, so it can still be made more urgent.
        async with task.turn(), self._locks.setdefault(task.key, asyncio.Lock()):
            del self._queued[task.key]
            self._running.add(task.key)
            try:
                await task.work()
            except RetryableError as error:
                self._retry(task, error)
            else:
                self._failures.pop(task.key, None)
            finally:
                self._running.discard(task.key)

    def _retry(self, task: Task, error: RetryableError) -> None:
        if str(error) not in self._logged:
            self._logged[str(error)] = True
            log.warning("%s failed, and will be retried: %s", task.doing, error)
        self._failures[task.key] += 1
        longest = min(task.longest_retry, error.longest_retry)
        back_off = backoff_delay(self._failures[task.key], first=0.5, longest=longest)
        self.add(task, max(error.retry_in, back_off) + back_off * random.uniform(0, 0.25))
