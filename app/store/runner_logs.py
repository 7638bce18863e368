"""Keeps the logs of runners that are gone, in one file for each runner.

Logs can hold secrets, and so they stay out of the database and its backups.
"""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from app.files import write_atomically

BLOCK = 4096  # A file takes up a whole number of blocks of this size.
_NAME = re.compile(r"\w[\w.-]{0,200}", re.ASCII)


class LogEvent(BaseModel):
    at: float
    text: str


class RunnerLog(BaseModel):
    events: list[LogEvent] = []
    exit_code: int | None = None
    output: str = ""
    diagnostics: str = ""


class RunnerLogFiles:
    """The folder of kept logs. Every method blocks, and may raise OSError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The folder holds at most this many bytes. None means that it was not measured yet.
        self._used: int | None = None
        self._writing = threading.Lock()

    def read(self, name: str) -> RunnerLog | None:
        with suppress(FileNotFoundError, ValidationError):  # A full disk can cut a file short.
            if _NAME.fullmatch(name):
                return RunnerLog.model_validate_json((self._folder / f"{name}.json").read_bytes())
        return None

    def write(self, name: str, log: RunnerLog, budget: int) -> None:
        content = log.model_dump_json().encode()
        with self._writing:
            if _NAME.fullmatch(name) and _size(len(content)) <= budget:
                self._folder.mkdir(mode=0o700, exist_ok=True)
                write_atomically(self._folder / f"{name}.json", content)
                self._used = None if self._used is None else self._used + _size(len(content))
            if self._used is None or self._used > budget:
                self._trim(budget, before=0)

    def prune(self, budget: int, before: float) -> None:
        with self._writing:
            self._trim(budget, before)

    def _trim(self, budget: int, before: float) -> None:
        """Delete the logs written before `before`, and the oldest logs while over the budget.

        A tenth of the budget is freed at once, so that the folder seldom needs scanning.
        """
        entries = list(os.scandir(self._folder)) if self._folder.is_dir() else []
        files = sorted((e.stat().st_mtime, _size(e.stat().st_size), e.path) for e in entries)
        self._used = sum(size for _, size, _ in files)
        goal = budget * 0.9 if self._used > budget else budget
        for written_at, size, path in files:
            if self._used > goal or written_at < before:
                Path(path).unlink(missing_ok=True)
                self._used -= size


def _size(length: int) -> int:
    return -(-length // BLOCK) * BLOCK
