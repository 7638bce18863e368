"""Runs reads of GitHub on the retry queue, a few at a time for each installation and priority.

A sweep of idle repos, or a failing installation, therefore delays no other read.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from app.clock import Clock
from app.github.budget import Priority
from app.github.client import GitHub
from app.github.errors import GitHubError
from app.retry import RetryQueue, Task

_AT_ONCE = {
    Priority.UNBLOCK: 16,
    Priority.RECHECK: 4,
    Priority.HINT: 4,
    Priority.ACTIVE: 4,
    Priority.IDLE: 2,
    Priority.HISTORY: 1,
}


@dataclass(frozen=True, slots=True)
class Read:
    key: Hashable
    installation_id: int | None  # This is None for a call that is made as the App.
    priority: Priority
    work: Callable[[], Awaitable[None]]
    longest_retry: float = 30.0
    subject: str = ""  # The log names the read by this text, or else by its key.


class Reads(RetryQueue):
    def __init__(self, github: GitHub, clock: Clock, tasks: asyncio.TaskGroup) -> None:
        super().__init__(tasks, clock)
        self._github = github
        self._slots: defaultdict[int | None, dict[Priority, asyncio.Semaphore]] = defaultdict(
            lambda: {priority: asyncio.Semaphore(count) for priority, count in _AT_ONCE.items()}
        )

    def plan(self, read: Read, delay: float = 0.0) -> None:
        doing, turn = f"reading {read.subject or read.key}", partial(self._turn, read)
        self.add(Task(read.key, doing, read.work, read.longest_retry, read.priority, turn), delay)

    @asynccontextmanager
    async def _turn(self, read: Read) -> AsyncIterator[None]:
        async with self._slots[read.installation_id][read.priority]:
            if read.installation_id:
                # The read's first request meets the same refusal, and reports it.
                with suppress(GitHubError):
                    await self._github.turn(read.installation_id, read.priority)
            yield
