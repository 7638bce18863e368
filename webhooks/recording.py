"""Recording: the daemon copies deliveries into a spool for as long as a recorder holds its lease.

The daemon writes only inside `state_dir`, and a recorder that is killed stops it within seconds.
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

log = logging.getLogger(__name__)

_LEASE_SECONDS = 10
_KEPT_HEADERS = ("content-type", "user-agent", "x-github-")  # no signature, no proxy's credentials


def _lease(state_dir: Path) -> Path:
    return state_dir / "recording" / "lease"


class Spool:
    """The daemon's side."""

    def __init__(self, state_dir: Path) -> None:
        self._lease = _lease(state_dir)

    async def offer(self, kind: str, headers: Mapping[str, str], body: bytes) -> None:
        if not os.access(self._lease, os.F_OK):  # far cheaper than a `stat` that raises
            return
        try:
            if time.time() - self._lease.stat().st_mtime < _LEASE_SECONDS:
                path = self._lease.with_name(f"{time.time_ns()}-{kind[:40]}.part")
                await asyncio.to_thread(_save, path, headers, body)
        except FileNotFoundError:
            pass  # the recorder has just ended
        except OSError as error:
            log.warning("a delivery was not recorded: %s", error)


def _save(path: Path, headers: Mapping[str, str], body: bytes) -> None:
    kept = {
        name: value for name, value in headers.items() if name.lower().startswith(_KEPT_HEADERS)
    }
    path.write_text(
        json.dumps({"headers": kept, "body": body.decode(errors="replace")}, indent=1) + "\n"
    )
    path.rename(path.with_suffix(".json"))


class Recorder:
    """The command's side. Files are numbered in order of arrival, after any that are there."""

    def __init__(self, state_dir: Path, folder: Path) -> None:
        self._lease = _lease(state_dir)
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        numbers = (path.name.partition("-")[0] for path in folder.iterdir())
        self._numbers = count(1 + max((int(n) for n in numbers if n.isdecimal()), default=0))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Raises BlockingIOError if another recorder is at work."""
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
        """Renew the lease, and take what has arrived."""
        self._lease.touch()
        return self._move()

    def _move(self) -> list[Path]:
        saved = []
        for path in sorted(self._lease.parent.glob("*.json")):
            saved.append(self._folder / f"{next(self._numbers):06}-{path.name.partition('-')[2]}")
            shutil.move(path, saved[-1])
        return saved
