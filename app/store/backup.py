"""Backups. An earlier file is replaced only by a copy that is whole, sound and on disk."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from app.store.errors import Damaged, as_store_error
from app.store.file import reading


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """A private draft beside `destination`, which takes its place if the block succeeds."""
    destination = destination.resolve()
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".stablehand-") as folder:
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        yield draft
        _sync(draft)
        draft.rename(destination)
    _sync(destination.parent)


def back_up(path: Path, destination: Path) -> None:
    """A copy of one instant."""
    with (
        replacing(destination) as draft,
        as_store_error(path, written=destination),
        closing(sqlite3.connect(draft)) as copy,
    ):
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")  # so that it needs no shared-memory file
        with reading(path) as source, as_store_error(path, written=destination):
            source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # so that it is one file, even when read
        verdict = copy.execute("PRAGMA integrity_check(1)").fetchone()[0]
        if verdict != "ok":
            raise Damaged(path, verdict.splitlines()[-1])


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
