"""A file that is still being downloaded. Several jobs fill it and read it at once."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

BLOCK = 2**20  # Bytes are fetched in whole blocks, each of them for one job.


class Draft:
    def __init__(self, path: Path, size: int) -> None:
        self.path, self.size = path, size
        self.missing = size
        self.users = 0
        self.used_at = time.monotonic()
        self._file = path.open("xb", buffering=0)
        self._filled = [0] * -(-size // BLOCK)  # Each block has this many of its first bytes.
        self._claimed: set[int] = set()
        self._changes: dict[int, asyncio.Event] = {}  # A job waits for each of these blocks.

    def ready(self, part: range) -> int:
        """Return how many bytes at the start of `part` are on disk."""
        end = part.start
        for block in _blocks_of(part):
            end = block * BLOCK + self._filled[block]
            if not self._is_whole(block):
                break
        return max(0, min(end, part.stop) - part.start)

    def gap_at(self, part: range) -> range:
        """Return the blocks at the start of `part` that are missing and that nobody fetches."""
        gap = list(takewhile(self._is_unclaimed, _blocks_of(part)))
        return range(gap[0] * BLOCK, min(self.size, (gap[-1] + 1) * BLOCK)) if gap else range(0)

    @contextmanager
    def claiming(self, gap: range) -> Iterator[None]:
        """Keep other jobs from fetching a gap. What is missing afterwards is theirs to fetch."""
        self._claimed.update(_blocks_of(gap))
        try:
            yield
        finally:
            self._claimed.difference_update(_blocks_of(gap))
            self._notify(gap)

    def write(self, offset: int, data: bytes) -> None:
        """Store bytes that begin a block, or that follow the bytes stored before them."""
        view, end = memoryview(data), offset + len(data)
        while view:  # A write to a nearly full disk is short, and the next one raises.
            view = view[os.pwrite(self._file.fileno(), view, end - len(view)) :]
        for block in _blocks_of(range(offset, end)):
            added = max(0, min(BLOCK, end - block * BLOCK) - self._filled[block])
            self._filled[block] += added
            self.missing -= added
        self._notify(range(offset, end))

    async def change_at(self, offset: int) -> None:
        """Wait until the block at `offset` has more bytes, or its claim has ended."""
        await self._changes.setdefault(offset // BLOCK, asyncio.Event()).wait()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _notify(self, part: range) -> None:
        for block in [block for block in self._changes if block in _blocks_of(part)]:
            self._changes.pop(block).set()

    def _is_whole(self, block: int) -> bool:
        return self._filled[block] == min(BLOCK, self.size - block * BLOCK)

    def _is_unclaimed(self, block: int) -> bool:
        return block not in self._claimed and not self._is_whole(block)


def _blocks_of(part: range) -> range:
    return range(part.start // BLOCK, -(-part.stop // BLOCK))
