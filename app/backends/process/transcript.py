"""Follows a listener's output file, keeps the file small, and bounds the work of each read."""

import os
import time
from pathlib import Path

from app.backends.output import TAIL_CHARACTERS, Progress, crash_cause, plain, tail

MAX_SIZE = 256 * 1024
KEPT = 32_000


class Transcript:
    def __init__(self, path: Path, progress: Progress) -> None:
        self.path = path
        self.progress = progress
        self.advanced_at = time.monotonic()
        # This is the cause of the listener's crash, if it has crashed.
        self.crash: str | None = None
        self._offset = 0
        self._unfinished = b""
        self._last = b""

    @property
    def text(self) -> str:
        return plain(self._last.decode(errors="replace"))

    @property
    def tail(self) -> str:
        return tail(self._last[-TAIL_CHARACTERS:].decode(errors="replace"))

    def read(self) -> bool:
        """Read the new output, and return whether the file is due for `truncate`."""
        try:
            size = self.path.stat().st_size
        except FileNotFoundError:
            return False
        if size > self._offset:
            with self.path.open("rb", buffering=0) as file:
                self._take(
                    os.pread(file.fileno(), min(size - self._offset, MAX_SIZE), self._offset)
                )
                if size > self._offset:
                    self._take(os.pread(file.fileno(), TAIL_CHARACTERS, size - TAIL_CHARACTERS))
        return size > MAX_SIZE

    def truncate(self) -> None:
        """Empty the file. The listener appends, so it carries on at the new end."""
        os.truncate(self.path, 0)
        self._offset = 0

    def _take(self, data: bytes) -> None:
        self._offset += len(data)
        self._last = (self._last + data)[-KEPT:]
        lines, _, unfinished = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = unfinished[:TAIL_CHARACTERS]
        text = lines.decode(errors="replace")
        if (progress := self.progress.after(text)) != self.progress:
            self.progress, self.advanced_at, self.crash = progress, time.monotonic(), None
        self.crash = self.crash or crash_cause(text)
