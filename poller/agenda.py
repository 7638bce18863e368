"""Timed chores. Each runs alone under its key, in a lane of its installation and priority.

Lanes are independent, so a sweep of idle repos or a failing installation delays nothing else.
A chore that fails is tried again, later each time.
"""

import asyncio
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import TTLCache

from app.clock import Clock
from app.github.budget import Priority
from app.github.client import GitHub
from app.github.errors import GitHubError
from app.store.database import StoreError

log = logging.getLogger(__name__)

_LANE_WIDTH = {
    Priority.UNBLOCK: 16,
    Priority.RECHECK: 4,
    Priority.ACTIVE: 4,
    Priority.IDLE: 2,
    Priority.HISTORY: 1,
}


@dataclass(frozen=True, slots=True)
class Chore:
    key: Hashable
    installation_id: int | None  # None for a call made as the App
    priority: Priority
    work: Callable[[], Awaitable[None]]
    longest_retry: float = 30.0
    subject: str = ""  # for the log, where the key does not read well


class _Planned(NamedTuple):
    priority: Priority
    due: float
    task: asyncio.Task[None]


class Agenda:
    def __init__(self, github: GitHub, clock: Clock, tasks: asyncio.TaskGroup) -> None:
        self._github = github
        self._clock = clock
        self._tasks = tasks
        self._planned: dict[Hashable, _Planned] = {}
        self._lanes: defaultdict[int | None, dict[Priority, asyncio.Semaphore]] = defaultdict(
            lambda: {priority: asyncio.Semaphore(width) for priority, width in _LANE_WIDTH.items()}
        )
        self._locks = WeakValueDictionary[Hashable, asyncio.Lock]()
        self._failures = Counter[Hashable]()
        self._logged = TTLCache[tuple[int | None, str], bool](1000, 600, clock.monotonic)

    def plan(self, chore: Chore, delay: float = 0.0) -> None:
        """Run a chore after `delay`, unless it is already planned as soon and as urgently."""
        due = self._clock.monotonic() + delay
        if planned := self._planned.get(chore.key):
            if planned.priority <= chore.priority and planned.due <= due:
                return
            planned.task.cancel()
            due = min(due, planned.due)
        task = self._tasks.create_task(self._do(chore, due), name=f"poller {chore.key}")
        self._planned[chore.key] = _Planned(chore.priority, due, task)

    def is_failing(self, key: Hashable) -> bool:
        return key in self._failures

    def __contains__(self, key: Hashable) -> bool:
        return key in self._planned or key in self._locks

    async def _do(self, chore: Chore, due: float) -> None:
        await self._clock.sleep(due - self._clock.monotonic())
        async with self._lanes[chore.installation_id][chore.priority]:
            if chore.installation_id:
                # Waiting here leaves the key free, should the chore become more urgent.
                with suppress(GitHubError):  # its first request will meet the same refusal
                    await self._github.turn(chore.installation_id, chore.priority)
            async with self._locks.setdefault(chore.key, asyncio.Lock()):
                del self._planned[chore.key]
                await self._attempt(chore)

    async def _attempt(self, chore: Chore) -> None:
        try:
            await chore.work()
        except (GitHubError, StoreError) as error:
            self._retry(chore, error)
        else:
            self._failures.pop(chore.key, None)

    def _retry(self, chore: Chore, error: GitHubError | StoreError) -> None:
        if (chore.installation_id, str(error)) not in self._logged:
            self._logged[chore.installation_id, str(error)] = True
            log.warning(
                "reading %s failed, and will be retried: %s", chore.subject or chore.key, error
            )
        self._failures[chore.key] += 1
        back_off = min(chore.longest_retry, 0.25 * 2 ** min(self._failures[chore.key], 20))
        asked = error.retry_in if isinstance(error, GitHubError) else 0
        self.plan(chore, max(asked, back_off) + back_off * random.uniform(0, 0.25))
