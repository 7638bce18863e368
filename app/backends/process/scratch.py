"""Fills and empties folders out of jobs' reach, as the user who owns their contents.

A folder is moved in or out with one rename, so a daemon that is killed half-way leaves partial
folders only in the scratch folder.
"""

import contextlib
import logging
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from app.backends.machine.mounts import mounts_under
from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)


class Leftovers:
    """Removes what jobs left, never through a mount point, and remembers what has to stay."""

    def __init__(self) -> None:
        self._mounted: set[Path] = set()
        self._errors: dict[Path, str] = {}

    def mounts(self) -> list[Path]:
        return sorted(mount for folder in self._mounted for mount in mounts_under(folder))

    def errors(self) -> dict[Path, str]:
        return {path: error for path, error in self._errors.items() if os.path.lexists(path)}

    def unmounted(self) -> list[Path]:
        """Return the folders that were kept for a mount which has since gone."""
        return [folder for folder in self._mounted if not mounts_under(folder)]

    async def remove(self, path: Path) -> None:
        self._errors.pop(path, None)
        self._mounted.discard(path)
        try:
            if mounts_under(path):
                self._mounted.add(path)
            elif os.path.lexists(path):
                await _remove(path)
        except (BackendError, OSError) as error:
            log.warning("Cannot remove %s, and will try again later: %s", path, error)
            self._errors[path] = str(error)


async def _remove(path: Path) -> None:
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode):
        return path.unlink()
    if status.st_uid == os.geteuid():
        path.chmod(0o700)
        entries = {entry.name: entry.lstat() for entry in path.iterdir()}
        owners = {name: each.st_uid for name, each in entries.items() if stat.S_ISDIR(each.st_mode)}
        for uid in set(owners.values()) - {status.st_uid}:
            # The sticky bit keeps the job user from swapping an entry of ours for a link.
            path.chmod(0o1777)
            await _remove_as(uid, path, [name for name in owners if owners[name] == uid])
    return await _remove_as(status.st_uid, path.parent, [path.name])


async def _remove_as(uid: int, parent: Path, names: list[str]) -> None:
    try:
        await JobUser(uid).call("remove" if uid else "delete", *names, inside=parent)
    except BackendError:
        if os.geteuid() != 0 or not uid:
            raise
        await _remove_as(0, parent, names)  # Container jobs leave files that root owns.


class Scratch:
    def __init__(self, folder: Path, leftovers: Leftovers) -> None:
        self._folder = folder
        self._leftovers = leftovers
        self._in_use: set[Path] = set()

    async def fill(
        self, user: JobUser, function: str, *arguments: object, folder: Path | None = None
    ) -> Path:
        """Call a function of user.sh in `folder`, or a new scratch folder, and return it.

        The caller must `place` or `discard` the folder.
        """
        folder = folder or self.new_path()
        try:
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
            await user.call(function, *arguments, inside=folder)
            folder.chmod(0o755)
        except BaseException:
            await self.discard(folder)
            raise
        return folder

    def new_path(self) -> Path:
        path = self._folder / secrets.token_hex(8)
        self._in_use.add(path)
        return path

    async def place(self, folder: Path, target: Path) -> None:
        try:
            folder.rename(target)
        finally:
            await self.discard(folder)

    async def discard(self, folder: Path) -> None:
        """Remove a folder, freeing its path at once.

        The next sweep retries what cannot be removed.
        """
        if not os.path.lexists(folder):
            self._in_use.discard(folder)
            return
        with self._moved_here(folder) as doomed:
            await self._leftovers.remove(doomed)

    async def sweep(self) -> None:
        for folder in list(self._folder.glob("*")):
            if folder not in self._in_use:
                await self.discard(folder)

    @contextlib.contextmanager
    def _moved_here(self, folder: Path) -> Iterator[Path]:
        # A full disk can refuse even a rename. The folder is then removed where it is.
        with contextlib.suppress(OSError):
            if folder.parent != self._folder:
                self._folder.mkdir(mode=0o700, exist_ok=True)
                if not folder.is_symlink():
                    folder.chmod(0o755)  # A read-only folder cannot be moved.
                folder = folder.rename(self._folder / secrets.token_hex(8))
        self._in_use.add(folder)
        try:
            yield folder
        finally:
            self._in_use.discard(folder)
