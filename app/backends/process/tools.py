"""Tool caches that outlast ephemeral runners.

A cache serves one job at a time, so a repo has as many as it runs jobs at once. Each keeps its
path, which installed tools remember, and is closed to other users while no job has it.
"""

import hashlib
import itertools
import time
from collections.abc import Callable, Collection
from pathlib import Path

from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser

CACHE = "cache"  # the folder in a tool cache's box
UNUSED_LIFETIME = 14 * 86400


class ToolCaches:
    def __init__(
        self, folder: Path, scratch: Scratch, in_use: Callable[[], Collection[Path | None]]
    ) -> None:
        self._folder = folder
        self._scratch = scratch
        self._in_use = in_use

    def choose(self, key: str, user: JobUser) -> Path:
        """The box of the first free cache for `key`."""
        digest = hashlib.sha256(f"{user.uid} {key}".encode()).hexdigest()[:16]
        taken = self._in_use()
        boxes = (self._folder / f"{digest}-{number}" for number in itertools.count(1))
        return next(box for box in boxes if box not in taken)

    async def lend(self, box: Path, user: JobUser) -> None:
        if not box.exists():
            self._scratch.place(await self._scratch.fill(user, "make_folder", CACHE), box)
        box.chmod(0o755)

    async def take_back(self, box: Path, user: JobUser, limit: int) -> None:
        """Keep it if it fits. The first cache is used most, so later ones give way to it."""
        if not box.exists():
            return
        box.chmod(0o755)
        kilobytes = (await user.call("kilobytes", CACHE, inside=box)).strip()
        box.chmod(0o700)
        if not kilobytes.isdecimal() or int(kilobytes) * 1024 > limit:
            await self._scratch.discard(box)
            return
        (box / "size").unlink(missing_ok=True)
        (box / "size").write_text(str(int(kilobytes) * 1024))
        for kin in self._kin(box):
            limit -= _size(kin)
            if limit < 0 and (kin == box or kin not in self._in_use()):
                await self._scratch.discard(kin)

    async def expire(self) -> None:
        for box in list(self._folder.iterdir()):
            idle = box.exists() and box not in self._in_use()
            if idle and time.time() - box.stat().st_mtime > UNUSED_LIFETIME:
                await self._scratch.discard(box)

    def _kin(self, box: Path) -> list[Path]:
        kin = self._folder.glob(f"{box.name.partition('-')[0]}-*")
        return sorted(kin, key=lambda path: (len(path.name), path.name))


def _size(box: Path) -> int:
    try:
        return int((box / "size").read_text())
    except (OSError, ValueError):
        return 0
