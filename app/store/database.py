"""The open database, with durable writes one at a time, and reads that never wait for them.

If the disk is too full to open the database, reads go to a copy in memory, and writes fail until
there is room. Writes also fail once the file is deleted or replaced, which SQLite itself does not
notice.
"""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import aiosqlite

from app.clock import Clock, Signal
from app.model.health import ErrorCategory
from app.model.problem import Problem
from app.store.errors import LEAST_ROOM, DatabaseLost, DiskFull, StoreError, as_store_error, is_full
from app.store.file import copy_in_memory, prepare, uri, verify
from app.store.rows import Statement

log = logging.getLogger(__name__)

Parameters = Sequence[Any] | Mapping[str, Any]

RECHECK_INTERVAL = 3.0


class ThreadedConnection(aiosqlite.Connection):
    async def commit_all(self, statements: Sequence[Statement]) -> None:
        """Run a whole transaction in one trip to the connection's thread.

        Each trip waits for a turn of the event loop, and so does every delivery behind it.
        """

        def commit() -> None:
            with self._conn:  # This commits, or rolls back after an error.
                self._conn.execute("BEGIN IMMEDIATE")
                for statement in statements:
                    self._conn.execute(*statement)

        await self._execute(commit)  # type: ignore[no-untyped-call]


class Database:
    _reader: aiosqlite.Connection

    def __init__(self, path: Path, clock: Clock, connections: AsyncExitStack) -> None:
        self.path = path
        self.error: Problem | None = None  # This is set from a failure until a later check passes.
        self.changed = Signal()  # This is sent when `error` is set or cleared.
        self._clock = clock
        self._connections = connections
        self._writer: ThreadedConnection | None = None
        # This maps each open file to its device and inode.
        self._opened: dict[Path, tuple[int, int] | None] = {}
        self._writing = asyncio.Lock()
        self._recovery: asyncio.Task[None] | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path, clock: Clock | None = None) -> AsyncIterator[Self]:
        # The file `install-id` is written after the database, so it shows that a database existed.
        was_used = path.with_name("install-id").exists()
        if exists := path.exists() and (was_used or path.stat().st_size > 0):
            await asyncio.to_thread(verify, path)
        async with AsyncExitStack() as connections:
            database = cls(path, clock or Clock(), connections)
            try:
                await database._connect()
            except DiskFull as error:
                if not exists:
                    # The next start would take an empty file for a damaged one.
                    path.unlink(missing_ok=True)
                    raise
                copy = aiosqlite.Connection(partial(copy_in_memory, path), iter_chunk_size=64)
                database._reader = await connections.enter_async_context(copy)
                database._opened = {path: _identity(path)}
                database._failed(error)
            try:
                yield database
            finally:
                if database._recovery:
                    database._recovery.cancel()
                    await asyncio.wait([database._recovery])
                if database._lost_file():
                    await database._empty_log()

    def look(self) -> Problem | None:
        """Return `error`, after making sure that the files are still in place."""
        with suppress(StoreError), self._noting_failure():
            self._require_in_place()
        return self.error

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[aiosqlite.Connection]:
        """Open a transaction, which is committed and on disk when the block ends."""
        async with self._writing:
            with self._noting_failure():
                writer = self._writable()
                try:
                    await writer.execute("BEGIN IMMEDIATE")
                    yield writer
                    await writer.commit()
                except BaseException:
                    await writer.rollback()
                    raise
                self._require_in_place()

    async def write(self, sql: str, parameters: Parameters = ()) -> int:
        """Commit one statement, and return how many rows it changed."""
        async with self._writing:
            with self._noting_failure():
                cursor = await self._writable().execute(sql, parameters)
                self._require_in_place()
                return cursor.rowcount

    async def write_all(self, statements: Sequence[Statement]) -> None:
        """Commit the statements in one transaction."""
        async with self._writing:
            with self._noting_failure():
                await self._writable().commit_all(statements)
                self._require_in_place()

    async def read(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        """Run a quick query on the shared connection. A long query should use `reading`."""
        with self._noting_failure():
            return list(await self._reader.execute_fetchall(sql, parameters))

    def _writable(self) -> ThreadedConnection:
        self._require_in_place()
        if self._writer is None:
            raise DiskFull(self.path)
        return self._writer

    def _lost_file(self) -> Path | None:
        return next((path for path, was in self._opened.items() if _identity(path) != was), None)

    def _require_in_place(self) -> None:
        if lost := self._lost_file():
            raise DatabaseLost(lost)

    async def _empty_log(self) -> None:
        """Empty the write-ahead log, which the next start would apply to any file of this name."""
        if self._writer:
            async with self._writing:
                with suppress(sqlite3.Error):
                    await self._writer.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")

    async def _connect(self) -> None:
        with as_store_error(self.path):
            await asyncio.to_thread(prepare, self.path)
            async with AsyncExitStack() as opened:
                writer = await opened.enter_async_context(_connection(self.path, "rw"))
                # An acknowledged delivery must survive a power cut, not only a crash.
                await writer.execute("PRAGMA synchronous = FULL")
                reader = await opened.enter_async_context(_connection(self.path, "ro"))
                replaced = self._connections.pop_all()
                self._connections.push_async_exit(opened.pop_all())
            self._writer, self._reader = writer, reader
            self._opened = {each: _identity(each) for each in (self.path, Path(f"{self.path}-wal"))}
            await replaced.aclose()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            with as_store_error(self.path):
                yield
        except StoreError as error:
            self._failed(error)
            raise

    def _failed(self, error: StoreError) -> None:
        earlier = self.error
        if not (earlier and earlier.topic == ErrorCategory.DATABASE_DAMAGED):
            self.error = error.report(self._clock.now(), earlier)
        if earlier is None:
            log.error("the database is failing: %s", error)
            self._recovery = asyncio.create_task(self._recover(), name="database recovery")
            self.changed.send()

    async def _recover(self) -> None:
        """Check the database until it works again, and then clear `error`.

        An ordinary write does not clear the error, because a small one can succeed on a full disk
        or in a damaged file.
        """
        while self.error:
            await self._clock.sleep(RECHECK_INTERVAL)
            with suppress(StoreError), self._noting_failure():
                await self._check()
                self.error = None
        log.info("the database works again")
        self.changed.send()

    async def _check(self) -> None:
        if lost := self._lost_file():
            await self._empty_log()
            raise DatabaseLost(lost)
        if is_full(self.path):
            raise DiskFull(self.path)
        if self._writer is None:
            await self._connect()
        elif self.error and self.error.topic == ErrorCategory.DATABASE_DAMAGED:
            await asyncio.to_thread(verify, self.path)
            # This drops any damaged pages from the reader's cache.
            await self.read("PRAGMA shrink_memory")
        async with self.transaction() as connection:
            await connection.execute("PRAGMA shrink_memory")
            await connection.execute(f"CREATE TABLE probe AS SELECT zeroblob({LEAST_ROOM // 4})")
            await connection.execute("DROP TABLE probe")


def _identity(path: Path) -> tuple[int, int] | None:
    """Return a file's device and inode without opening it, since a close drops SQLite's locks."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


@asynccontextmanager
async def _connection(path: Path, mode: str) -> AsyncIterator[ThreadedConnection]:
    connect = partial(sqlite3.connect, uri(path, mode), uri=True, isolation_level=None)
    db = ThreadedConnection(connect, iter_chunk_size=64)
    async with db:
        db.row_factory = sqlite3.Row
        await db.execute_fetchall("PRAGMA user_version")  # This opens the shared-memory file now.
        yield db
