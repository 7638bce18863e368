"""Backups. An earlier file is replaced only by a copy that is whole, sound and on disk."""

import sqlite3
from contextlib import closing
from pathlib import Path

from app.files import replacing
from app.store.errors import Damaged, as_store_error
from app.store.file import reading


def back_up(path: Path, destination: Path) -> None:
    """A copy of one instant."""
    with (
        replacing(destination.resolve(), durable=True) as draft,
        as_store_error(path, written=destination),
        closing(sqlite3.connect(draft.name)) as copy,
    ):
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")  # so that it needs no shared-memory file
        with reading(path) as source, as_store_error(path, written=destination):
            source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # so that it is one file, even when read
        verdict = copy.execute("PRAGMA integrity_check(1)").fetchone()[0]
        if verdict != "ok":
            raise Damaged(path, verdict.splitlines()[-1])
