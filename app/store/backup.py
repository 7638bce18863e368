"""Copies the database. An earlier copy is replaced only by one that is checked and on disk."""

import sqlite3
from contextlib import closing
from pathlib import Path

from app.files import replacing
from app.store.errors import Damaged, as_store_error
from app.store.file import reading


def back_up(path: Path, destination: Path) -> None:
    """Write a consistent copy of the database, even while the daemon writes to it."""
    with (
        replacing(destination.resolve(), durable=True) as draft,
        as_store_error(path, written=destination),
        closing(sqlite3.connect(draft.name)) as copy,
    ):
        # In this mode the copy needs no shared-memory file.
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")
        with reading(path) as source, as_store_error(path, written=destination):
            source.backup(copy)
        # Without a write-ahead log the copy stays one file, even when it is read.
        copy.execute("PRAGMA journal_mode = DELETE")
        verdict = copy.execute("PRAGMA integrity_check(1)").fetchone()[0]
        if verdict != "ok":
            raise Damaged(path, verdict.splitlines()[-1])
