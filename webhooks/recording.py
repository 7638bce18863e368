"""Records deliveries. The daemon copies them into a spool while a recorder holds the lease.

The daemon writes only inside `state_dir`, and stops within seconds if the recorder is killed.
"""

import asyncio
import fcntl
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from app.files import write_atomically

log = logging.getLogger(__name__)

_LEASE_SECONDS = 10
# The signature and any proxy's credentials are left out.
_KEPT_HEADERS = ("content-type", "user-agent", "x-github-")


def _lease(state_dir: Path) -> Path:
    return state_dir / "recording" / "lease"


class Spool:
    """The daemon writes deliveries to the spool through this class."""

    def __init__(self, state_dir: Path) -> None:
        self._lease = _lease(state_dir)

    async def offer(self, kind: str, headers: Mapping[str, str], body: bytes) -> None:
        # Usually there is no lease, and `os.access` finds that out faster than a `stat` that
        # raises.
        if not os.access(self._lease, os.F_OK):
            return
        try:
            if time.time() - self._lease.stat().st_mtime < _LEASE_SECONDS:
                path = self._lease.with_name(f"{time.time_ns()}-{kind[:40]}.json")
                await asyncio.to_thread(_save, path, headers, body)
        except FileNotFoundError:
            pass  # The recorder has just ended.
        except OSError as error:
            log.warning("a delivery was not recorded: %s", error)


def _save(path: Path, headers: Mapping[str, str], body: bytes) -> None:
    kept = {
        name: value for name, value in headers.items() if name.lower().startswith(_KEPT_HEADERS)
    }
    delivery = {"headers": kept, "body": body.decode(errors="replace")}
    write_atomically(path, json.dumps(delivery, indent=1) + "\n")


class Recorder:
    """Moves deliveries from the spool to a folder, numbered in order after any already there."""

    def __init__(self, state_dir: Path, folder: Path) -> None:
        self._lease = _lease(state_dir)
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        numbers = (path.name.partition("-")[0] for path in folder.iterdir())
        self._numbers = count(1 + max((int(n) for n in numbers if n.isdecimal()), default=0))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Hold the lease for the block. Raise BlockingIOError if another recorder holds it."""
        self._lease.parent.mkdir(exist_ok=True)
        with self._lease.open("a") as lease:
            fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                for left_over in self._lease.parent.glob("*.json"):
                    left_over.unlink()
                self._lease.touch()
                yield
            finally:
                self._lease.unlink()
                self._move()

    def collect(self) -> list[Path]:
        """Renew the lease, and move the deliveries that have arrived."""
        self._lease.touch()
        return self._move()

    def _move(self) -> list[Path]:
        saved = []
        for path in sorted(self._lease.parent.glob("*.json")):
            saved.append(self._folder / f"{next(self._numbers):06}-{path.name.partition('-')[2]}")
            shutil.move(path, saved[-1])
        return saved
