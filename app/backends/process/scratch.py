"""Boxes are filled and emptied out of jobs' reach, and by the user who owns their contents.

One rename moves a box in or out, so a daemon killed half-way leaves its mess here alone.
"""

import asyncio
import logging
import os
import secrets
import shutil
from pathlib import Path

from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)


class Scratch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_use: set[Path] = set()

    async def fill(self, user: JobUser, function: str, *arguments: object) -> Path:
        """A new box, holding what that function of user.sh made. `place` or `discard` it."""
        box = self.new_path()
        try:
            box.mkdir()
            box.chmod(0o777)
            await user.call(function, *arguments, inside=box)
            box.chmod(0o755)
        except BaseException:
            await self.discard(box)
            raise
        return box

    def new_path(self) -> Path:
        path = self._folder / secrets.token_hex(8)
        self._in_use.add(path)
        return path

    def place(self, box: Path, target: Path) -> None:
        self._in_use.discard(box)
        box.rename(target)

    async def discard(self, box: Path) -> None:
        """Its path is free at once. What cannot be removed waits here for the next sweep."""
        self._in_use.discard(box)
        if not os.path.lexists(box):
            return
        self._folder.mkdir(mode=0o700, exist_ok=True)
        doomed = self.new_path()
        try:
            box.rename(doomed)
            await _remove_or_warn(doomed)
        finally:
            self._in_use.discard(doomed)

    async def sweep(self) -> None:
        for box in list(self._folder.iterdir()):
            if box not in self._in_use:
                await self.discard(box)


async def _remove_or_warn(box: Path) -> None:
    try:
        await _remove(box)
    except (BackendError, OSError) as error:
        log.warning("Cannot remove %s, and will try again later: %s", box, error)


async def _remove(box: Path) -> None:
    if box.is_symlink() or not box.is_dir():
        box.unlink()
        return
    box.chmod(0o1777)  # sticky, so that an entry of ours cannot be swapped for a link
    for entry in list(box.iterdir()):
        try:
            await JobUser(entry.lstat().st_uid).call("remove", entry.name, inside=box)
        except BackendError:
            if os.geteuid() != 0:
                raise
    # Container jobs leave root's files. This walks by descriptor, and follows no link.
    await asyncio.to_thread(shutil.rmtree, box)
