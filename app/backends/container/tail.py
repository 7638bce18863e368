"""Follows the logs of runners' containers, so that a listing needs no request for each runner."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Collection

from app.backends.base import BackendContext
from app.backends.output import (
    NO_SPACE,
    TAIL_CHARACTERS,
    Progress,
    crash_cause,
    runner_version,
    tail,
)
from app.model.instance import Ending, Instance, Phase
from app.scaler.hosts.backend import BackendError

# A reader yields a log's text. Given True it follows the whole log, and given False it yields the
# last lines.
Reader = Callable[[bool], AsyncGenerator[str]]

LAST_LINES = 200
REOPEN_AFTER = 2.0  # A log that was cut off is opened again after this many seconds.
RETRY_AFTER = 30.0  # A log that could not be read is tried again after this many seconds.


class Tail:
    def __init__(self, read: Reader, context: BackendContext) -> None:
        self._read = read
        self._context = context
        self._progress = Progress()
        self._text = ""
        self._crash: str | None = None
        self._version: str | None = None
        self._readable = True
        self._complete = False
        self._reopen_at = 0.0
        self._follower: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    async def running(self, name: str) -> Instance:
        """Describe a live runner.

        If its log is unreadable it counts as listening, and GitHub tells whether it has a job.
        """
        async with self._turn:
            following = self._follower and not self._follower.done()
            if not (following or self._progress.took_job) and time.monotonic() >= self._reopen_at:
                await self._reopen()
        unheard = not self._readable and not self._progress.listened
        phase = Phase.LISTENING if unheard else self._progress.phase
        took_job, listened = self._progress.took_job, self._progress.listened
        return Instance(name, phase, took_job, listened=listened, version=self._version)

    async def ended(self, name: str, exit_code: int | None, epitaph: str = "") -> Instance:
        async with self._turn:
            if not self._complete:
                self.close()
                await self._catch_up()
                self._complete = True
        # Without a log, a clean exit is the only sign that the runner did a job.
        took_job = self._progress.took_job or (not self._readable and exit_code == 0)
        output = tail(f"{self._text}\n{epitaph}")
        failed = exit_code != 0
        disk_full = failed and NO_SPACE in f"{self._crash} {output}".lower()
        return Instance(
            name,
            Phase.EXITED,
            took_job,
            exit_code,
            output,
            problem=self._crash if failed else None,
            listened=self._progress.listened,
            in_job=self._progress.in_job,
            ending=Ending.DISK_FULL if disk_full else None,
            version=self._version,
        )

    async def output(self) -> str:
        """Return the last lines of a live runner's log."""
        async with self._turn:
            await self._catch_up()
        return tail(self._text)

    def close(self) -> None:
        if self._follower:
            self._follower.cancel()

    async def _reopen(self) -> None:
        """Read the log so far before following it, so that a busy runner never looks idle."""
        await self._catch_up()
        self._reopen_at = time.monotonic() + (REOPEN_AFTER if self._readable else RETRY_AFTER)
        if self._readable and not self._progress.took_job:
            self._follower = self._context.spawn(self._follow(), "follow a runner's log")

    async def _catch_up(self) -> None:
        try:
            text = "".join([piece async for piece in self._read(False)])
        except BackendError:
            self._readable = False
        else:
            self._readable = True
            self._progress = self._progress.after(text)
            self._version = self._version or runner_version(text)
            self._text, self._crash = text[-TAIL_CHARACTERS:], crash_cause(text)

    async def _follow(self) -> None:
        """Follow the log until the runner takes its job, after which only its exit matters."""
        unfinished = ""
        with contextlib.suppress(BackendError):
            async with contextlib.aclosing(self._read(True)) as pieces:
                async for piece in pieces:
                    lines, _, rest = (unfinished + piece).rpartition("\n")
                    unfinished = rest[:TAIL_CHARACTERS]
                    self._version = self._version or runner_version(lines)
                    before, self._progress = self._progress, self._progress.after(lines)
                    if self._progress.phase is not before.phase:
                        self._context.changed()
                    if self._progress.took_job:
                        return


class Tails:
    """Keeps a `Tail` for each container that exists."""

    def __init__(self, context: BackendContext) -> None:
        self._context = context
        self._tails: dict[str, Tail] = {}

    def of(self, container_id: str, read: Reader) -> Tail:
        if container_id not in self._tails:
            self._tails[container_id] = Tail(read, self._context)
        return self._tails[container_id]

    def keep(self, container_ids: Collection[str]) -> None:
        for gone in self._tails.keys() - container_ids:
            self._tails.pop(gone).close()
