"""The SQLite file: durable serial writes, reads that never wait for them, and migrations.

A file that is damaged, or that a newer version wrote, is refused and left as it is.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import aiosqlite

from app.retry import RetryableError

Parameters = Sequence[Any] | Mapping[str, Any]

FILE_NAME = "stablehand.db"


class StoreError(RetryableError):
    """The database could not be read or written. Nothing of the failed step was kept."""


class Database:
    def __init__(self, path: Path, writer: aiosqlite.Connection, reader: aiosqlite.Connection):
        self.path = path
        self._writer = writer
        self._reader = reader
        self._writing = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            with _as_store_error(path):
                await asyncio.to_thread(_prepare, path)
                writer = await stack.enter_async_context(_connect(path, "rw"))
                # An acknowledged delivery must survive a power cut, not only a crash.
                await writer.execute("PRAGMA synchronous = FULL")
                reader = await stack.enter_async_context(_connect(path, "ro"))
            yield cls(path, writer, reader)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[aiosqlite.Connection]:
        """Committed, and on disk, when the block ends."""
        async with self._writing:
            with _as_store_error(self.path):
                try:
                    yield self._writer
                    await self._writer.commit()
                except BaseException:
                    await self._writer.rollback()
                    raise

    async def write(self, sql: str, parameters: Parameters = ()) -> int:
        """Commit one statement, and return how many rows it changed."""
        async with self.transaction() as connection:
            return (await connection.execute(sql, parameters)).rowcount

    async def read(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        """For quick queries, which share a connection. Long ones use `reading`."""
        with _as_store_error(self.path):
            return list(await self._reader.execute_fetchall(sql, parameters))


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection of the caller's own, for a worker thread or another process."""
    with _as_store_error(path), closing(sqlite3.connect(_uri(path, "ro"), uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        _check_version(connection, path)
        yield connection


def _migrations() -> list[tuple[int, str]]:
    scripts = files("app.store").joinpath("migrations").iterdir()
    return sorted((int(script.name[:3]), script.read_text("utf-8")) for script in scripts)


def verify(path: Path) -> None:
    """Read-only, because closing a writable connection would checkpoint into the file."""
    with reading(path) as connection:
        verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    if verdict != "ok":
        raise _damaged(path, verdict.splitlines()[-1])


def _prepare(path: Path) -> None:
    if path.exists():
        verify(path)
    else:
        path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        version = _check_version(connection, path)
        for number, script in _migrations():
            if number > version:
                connection.executescript(
                    f"BEGIN;\n{script}\nPRAGMA user_version = {number};\nCOMMIT;"
                )


def _check_version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > _migrations()[-1][0]:
        raise StoreError(
            f"{path} was written by a newer Stablehand (format {version}). "
            "It is unchanged; upgrade, or restore a backup."
        )
    return version


@asynccontextmanager
async def _connect(path: Path, mode: str) -> AsyncIterator[aiosqlite.Connection]:
    async with aiosqlite.connect(_uri(path, mode), uri=True, isolation_level="IMMEDIATE") as db:
        db.row_factory = sqlite3.Row
        yield db


def _uri(path: Path, mode: str) -> str:
    return f"{path.absolute().as_uri()}?mode={mode}"


def _damaged(path: Path, detail: object) -> StoreError:
    return StoreError(
        f"{path} is damaged ({detail}). It is unchanged; restore a backup, or move it away to "
        "start afresh."
    )


@contextmanager
def _as_store_error(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise _damaged(path, error) from error
        raise StoreError(f"{path}: {error}") from error
