"""The SQLite file: durable serial writes, reads that never wait for them, and migrations.

A file that is damaged, or that a newer version wrote, is refused and left as it is. One that cannot
be opened for want of space is read from a copy in memory, and writes fail until there is room.
"""

import asyncio
import logging
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import aiosqlite

from app.clock import Clock, Signal
from app.model.health import ErrorKind, ErrorReport
from app.retry import RetryableError

log = logging.getLogger(__name__)

Parameters = Sequence[Any] | Mapping[str, Any]

FILE_NAME = "stablehand.db"
RECHECK_INTERVAL = 3.0
_SMALLEST = 512  # one page; SQLite takes a file that was cut off sooner for a new database
_ROOM = 256 * 1024  # with less than this, a disk counts as full


class StoreError(RetryableError):
    """The database could not be read or written. Nothing of the failed step was kept."""

    kind = ErrorKind.DATABASE


class DiskFull(StoreError):
    kind = ErrorKind.DATABASE_FULL

    def __init__(self, path: Path) -> None:
        super().__init__(f"The disk that holds {path} is full.")


class Damaged(StoreError):
    kind = ErrorKind.DATABASE_DAMAGED

    def __init__(self, path: Path, detail: object) -> None:
        super().__init__(
            f"{path} is damaged ({detail}). It is unchanged; restore a backup, or move it away to "
            "start afresh."
        )


class Database:
    _reader: aiosqlite.Connection

    def __init__(self, path: Path, clock: Clock, connections: AsyncExitStack) -> None:
        self.path = path
        self.error: ErrorReport | None = None  # from a failure until a check passes
        self.changed = Signal()  # `error` was set or cleared
        self._clock = clock
        self._connections = connections
        self._writer: aiosqlite.Connection | None = None
        self._writing = asyncio.Lock()
        self._recovery: asyncio.Task[None] | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path, clock: Clock | None = None) -> AsyncIterator[Self]:
        # The installation's id is written after the database, so it shows that there was one.
        was_used = path.with_name("install-id").exists()
        if exists := path.exists() and (was_used or path.stat().st_size > 0):
            await asyncio.to_thread(verify, path)
        async with AsyncExitStack() as connections:
            database = cls(path, clock or Clock(), connections)
            try:
                await database._connect()
            except DiskFull as error:
                if not exists:
                    path.unlink(missing_ok=True)  # or the next start would call it damaged
                    raise
                copy = aiosqlite.Connection(partial(_copy_in_memory, path), iter_chunk_size=64)
                database._reader = await connections.enter_async_context(copy)
                database._failed(error)
            try:
                yield database
            finally:
                if database._recovery:
                    database._recovery.cancel()
                    await asyncio.wait([database._recovery])

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[aiosqlite.Connection]:
        """Committed, and on disk, when the block ends."""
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

    async def write(self, sql: str, parameters: Parameters = ()) -> int:
        """Commit one statement, and return how many rows it changed."""
        async with self._writing:
            with self._noting_failure():
                return (await self._writable().execute(sql, parameters)).rowcount

    async def read(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        """For quick queries, which share a connection. Long ones use `reading`."""
        with self._noting_failure():
            return list(await self._reader.execute_fetchall(sql, parameters))

    def _writable(self) -> aiosqlite.Connection:
        if self._writer is None:
            raise DiskFull(self.path)
        return self._writer

    async def _connect(self) -> None:
        with as_store_error(self.path):
            await asyncio.to_thread(_prepare, self.path)
            async with AsyncExitStack() as opened:
                writer = await opened.enter_async_context(_connection(self.path, "rw"))
                # An acknowledged delivery must survive a power cut, not only a crash.
                await writer.execute("PRAGMA synchronous = FULL")
                reader = await opened.enter_async_context(_connection(self.path, "ro"))
                replaced = self._connections.pop_all()
                self._connections.push_async_exit(opened.pop_all())
            self._writer, self._reader = writer, reader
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
        if not (earlier and earlier.kind is ErrorKind.DATABASE_DAMAGED):
            self.error = error.report(self._clock.now(), earlier)
        if earlier is None:
            log.error("the database is failing: %s", error)
            self._recovery = asyncio.create_task(self._recover(), name="database recovery")
            self.changed.send()

    async def _recover(self) -> None:
        """A small write can succeed on a full or damaged database, so it does not end the error."""
        while self.error:
            await self._clock.sleep(RECHECK_INTERVAL)
            with suppress(StoreError), self._noting_failure():
                await self._check()
                self.error = None
        log.info("the database works again")
        self.changed.send()

    async def _check(self) -> None:
        if _is_full(self.path):
            raise DiskFull(self.path)
        if self._writer is None:
            await self._connect()
        elif self.error and self.error.kind is ErrorKind.DATABASE_DAMAGED:
            await asyncio.to_thread(verify, self.path)
            await self.read("PRAGMA shrink_memory")  # drops the damaged pages that it has cached
        async with self.transaction() as connection:
            await connection.execute("PRAGMA shrink_memory")
            await connection.execute(f"CREATE TABLE probe AS SELECT zeroblob({_ROOM // 4})")
            await connection.execute("DROP TABLE probe")


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection of the caller's own, for a worker thread or another process."""
    if path.exists() and (size := path.stat().st_size) < _SMALLEST:
        raise Damaged(path, f"it has only {size} bytes")
    try:
        connection = _open_to_read(path, "ro", "NORMAL")
    except DiskFull:  # a connection that keeps the file to itself needs no shared-memory file
        connection = _open_to_read(path, "rw", "EXCLUSIVE")
    with as_store_error(path), closing(connection):
        yield connection


@contextmanager
def reading_upgraded(path: Path) -> Iterator[sqlite3.Connection]:
    """As `reading`. A file of an older format is left as it is, and read from a migrated copy."""
    with reading(path) as connection:
        if _check_version(connection, path) == _migrations()[-1][0]:
            yield connection
            return
    with as_store_error(path), closing(_copy_in_memory(path)) as copy:
        yield copy


def verify(path: Path) -> None:
    """Read-only, because closing a writable connection would checkpoint into the file."""
    with reading(path) as connection:
        verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    if verdict != "ok":
        raise Damaged(path, verdict.splitlines()[-1])


@contextmanager
def as_store_error(path: Path, written: Path | None = None) -> Iterator[None]:
    """`written` is the file that needs space, if that is not `path`."""
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise Damaged(path, error) from error
        maybe_full = name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
        if name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE") or (
            maybe_full and _is_full(written or path)
        ):
            raise DiskFull(written or path) from error
        raise StoreError(f"{path}: {error}") from error


def _is_full(path: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(path.parent)
        blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
        out_of_inodes = disk.f_files > 0 and disk.f_ffree == 0
        return out_of_inodes or (disk.f_blocks > 0 and blocks * disk.f_frsize < _ROOM)
    return False


def _open_to_read(path: Path, mode: str, locking: str) -> sqlite3.Connection:
    with as_store_error(path):
        connection = sqlite3.connect(_uri(path, mode), uri=True)
        try:
            connection.executescript(f"PRAGMA locking_mode = {locking}; PRAGMA query_only = ON")
            _check_version(connection, path)
        except BaseException:
            connection.close()
            raise
    connection.row_factory = sqlite3.Row
    return connection


def _copy_in_memory(path: Path) -> sqlite3.Connection:
    copy = sqlite3.connect(":memory:")
    with reading(path) as source:
        source.backup(copy)
        copy.execute("PRAGMA temp_store = MEMORY")
        _migrate(copy, path)
    copy.row_factory = sqlite3.Row
    return copy


def _prepare(path: Path) -> None:
    with suppress(OSError):  # SQLite will meet the same error
        path.touch(mode=0o600, exist_ok=False)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        _migrate(connection, path)


def _migrations() -> list[tuple[int, str]]:
    scripts = files("app.store").joinpath("migrations").iterdir()
    return sorted((int(script.name[:3]), script.read_text("utf-8")) for script in scripts)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    version = _check_version(connection, path)
    for number, script in _migrations():
        if number > version:
            connection.executescript(f"BEGIN;\n{script}\nPRAGMA user_version = {number};\nCOMMIT;")


def _check_version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > _migrations()[-1][0]:
        raise StoreError(
            f"{path} was written by a newer Stablehand (format {version}). "
            "It is unchanged; upgrade, or restore a backup."
        )
    return version


@asynccontextmanager
async def _connection(path: Path, mode: str) -> AsyncIterator[aiosqlite.Connection]:
    async with aiosqlite.connect(_uri(path, mode), uri=True, isolation_level=None) as db:
        db.row_factory = sqlite3.Row
        await db.execute_fetchall("PRAGMA user_version")  # opens the shared-memory file now
        yield db


def _uri(path: Path, mode: str) -> str:
    return f"{path.absolute().as_uri()}?mode={mode}"
