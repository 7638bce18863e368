"""Gives each runner its own TMPDIR, outside `root` because a socket's path is at most 104 bytes."""

import os
import secrets
from collections.abc import Callable, Collection
from pathlib import Path

from app.backends.machine.mounts import mounts_under
from app.backends.process.layout import real
from app.backends.process.scratch import Leftovers
from app.backends.process.user import JobUser
from app.model.spec import digest

BASE = Path("/tmp")  # The job user makes each folder here, under a new random name.
# TMPDIR has this name in the runner's temporary folder. Before each job of a persistent runner, the
# guard moves the last job's TMPDIR aside.
TMPDIR = "tmp"


class TemporaryFolders:
    def __init__(self, owner: object, leftovers: Leftovers) -> None:
        self._prefix = f"stablehand-{digest(owner)[:8]}-"
        self._leftovers = leftovers

    def new_path(self) -> Path:
        return real(BASE) / f"{self._prefix}{secrets.token_hex(4)}"

    async def sweep(
        self, users: Collection[JobUser], in_use: Callable[[], Collection[Path]]
    ) -> None:
        for folder in list(real(BASE).glob(f"{self._prefix}*")):
            for user in users:
                if folder not in in_use():
                    await self.remove(folder, user)

    async def remove_all(self) -> None:
        for folder in list(real(BASE).glob(f"{self._prefix}*")):
            await self._leftovers.remove(folder)

    async def remove(self, folder: Path, user: JobUser) -> None:
        """Remove the folder if `user` owns it. After a reboot, anyone could have taken its name."""
        if os.path.lexists(folder) and folder.lstat().st_uid == user.uid:
            await self._leftovers.remove(folder)

    async def identify(self, folder: Path, user: JobUser) -> str:
        """Return the inode of a runner's TMPDIR, which a later TMPDIR at that path lacks."""
        return (await user.call("inode_of", folder / TMPDIR)).rstrip("\n")

    async def clear_after_job(self, folder: Path, user: JobUser, identity: str) -> None:
        """Empty TMPDIR if it still has that identity, and remove the TMPDIRs of earlier jobs."""
        if not mounts_under(folder):
            await user.call("empty_tmpdir", folder / TMPDIR, identity)
            await user.call("remove_former", folder / TMPDIR)
