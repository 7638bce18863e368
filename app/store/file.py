"""Opens, checks and migrates the SQLite file, without an event loop.

A file that is damaged, or that a newer version wrote, is refused and left as it is.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from app.store.errors import Damaged, DiskFull, StoreError, as_store_error

FILE_NAME = "stablehand.db"
# A database has at least one page. SQLite would take a shorter file for a new database.
_SMALLEST = 512


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a separate read-only connection, for a worker thread or another process."""
    if path.exists() and (size := path.stat().st_size) < _SMALLEST:
        raise Damaged(path, f"it has only {size} bytes")
    try:
        connection = _open_to_read(path, "ro", "NORMAL")
    except DiskFull:  # An exclusive connection needs no shared-memory file.
        connection = _open_to_read(path, "rw", "EXCLUSIVE")
    with as_store_error(path), closing(connection):
        yield connection


@contextmanager
def reading_upgraded(path: Path) -> Iterator[sqlite3.Connection]:
    """Like `reading`, but read a file of an older format from a migrated copy in memory."""
    with reading(path) as connection:
        if _check_version(connection, path) == _migrations()[-1][0]:
            yield connection
            return
    with as_store_error(path), closing(copy_in_memory(path)) as copy:
        yield copy


def verify(path: Path) -> None:
    """Raise Damaged unless the file passes SQLite's quick check.

    The connection is read-only, because closing a writable one would change the damaged file.
    """
    with reading(path) as connection:
        verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    if verdict != "ok":
        raise Damaged(path, verdict.splitlines()[-1])


def _open_to_read(path: Path, mode: str, locking: str) -> sqlite3.Connection:
    with as_store_error(path):
        connection = sqlite3.connect(uri(path, mode), uri=True)
        try:
            connection.executescript(f"PRAGMA locking_mode = {locking}; PRAGMA query_only = ON")
            _check_version(connection, path)
        except BaseException:
            connection.close()
            raise
    connection.row_factory = sqlite3.Row
    return connection


def copy_in_memory(path: Path) -> sqlite3.Connection:
    copy = sqlite3.connect(":memory:")
    with reading(path) as source:
        source.backup(copy)
        copy.execute("PRAGMA temp_store = MEMORY")
        _migrate(copy, path)
    copy.row_factory = sqlite3.Row
    return copy


def prepare(path: Path) -> None:
    with suppress(OSError):  # SQLite meets the same error below, and reports it.
        path.touch(mode=0o600, exist_ok=False)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        _migrate(connection, path)


@cache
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


def uri(path: Path, mode: str) -> str:
    return f"{path.absolute().as_uri()}?mode={mode}"
