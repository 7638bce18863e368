"""Each runner's own TMPDIR. It is not under `root`, since a Unix socket's path has 104 bytes."""

import os
import secrets
from collections.abc import Callable, Collection
from pathlib import Path

from app.backends.machine.mounts import mounts_under
from app.backends.process.layout import real
from app.backends.process.scratch import Leftovers
from app.backends.process.user import JobUser
from app.model.spec import digest

BASE = Path("/tmp")  # the job user makes each folder, under a new random name
TMPDIR = "tmp"  # inside it; for each job on a persistent runner, the guard moves the last aside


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
        """Anyone could have taken its name after a reboot."""
        if os.path.lexists(folder) and folder.lstat().st_uid == user.uid:
            await self._leftovers.remove(folder)

    async def identify(self, folder: Path, user: JobUser) -> str:
        """Tell a persistent runner's present TMPDIR from any that later takes its place."""
        return (await user.call("inode_of", folder / TMPDIR)).rstrip("\n")

    async def clear_after_job(self, folder: Path, user: JobUser, identity: str) -> None:
        """Empty the TMPDIR with that identity, and remove those of the jobs before it."""
        if not mounts_under(folder):
            await user.call("empty_tmpdir", folder / TMPDIR, identity)
            await user.call("remove_former", folder / TMPDIR)
