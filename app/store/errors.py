"""The database's errors, with messages that name the full disk or the damage."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from app.model.health import ErrorCategory
from app.retry import RetryableError

LEAST_ROOM = 256 * 1024  # A disk with fewer free bytes than this counts as full.


class StoreError(RetryableError):
    """The database could not be read or written. Nothing of the failed step was kept."""

    subject = "database"
    kind = ErrorCategory.DATABASE
    headline = "The database cannot be used."
    next_step = "Check the file's disk and permissions. The daemon notices a repair by itself."


class DiskFull(StoreError):
    kind = ErrorCategory.DATABASE_FULL
    headline = "The database's disk is full."
    next_step = "Free some space there. The daemon notices by itself."

    def __init__(self, path: Path) -> None:
        super().__init__(f"The disk that holds {path} is full.")


class Damaged(StoreError):
    kind = ErrorCategory.DATABASE_DAMAGED
    headline = "The database is damaged."
    next_step = "Stop the daemon, and restore a backup. docs/operations.md has the steps."

    def __init__(self, path: Path, detail: object) -> None:
        super().__init__(
            f"{path} is damaged ({detail}). It is unchanged; restore a backup, or move it away to "
            "start afresh."
        )


class DatabaseLost(StoreError):
    kind = ErrorCategory.DATABASE_LOST
    headline = "The database is gone, so nothing can be stored."
    next_step = (
        "If it was only moved, move it back. Otherwise stop the daemon, run `stablehand restore` "
        "if you have a backup, and start the daemon again. Running jobs are spared."
    )

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was deleted or replaced while the daemon had it open.")


@contextmanager
def as_store_error(path: Path, written: Path | None = None) -> Iterator[None]:
    """Turn SQLite's errors into ours. `written` is the file that needs space, if not `path`."""
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise Damaged(path, error) from error
        maybe_full = name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
        if name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE") or (
            maybe_full and is_full(written or path)
        ):
            raise DiskFull(written or path) from error
        raise StoreError(f"{path}: {error}") from error


def is_full(path: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(path.parent)
        blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
        out_of_inodes = disk.f_files > 0 and disk.f_ffree == 0
        return out_of_inodes or (disk.f_blocks > 0 and blocks * disk.f_frsize < LEAST_ROOM)
    return False
