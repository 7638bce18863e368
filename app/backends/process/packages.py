"""The cache of runner packages. One becomes current only when whole, and stays while it is used."""

import asyncio
import json
import logging
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from app.backends.process.download import checked_size, download, unpack
from app.backends.process.scratch import Scratch
from app.backends.process.user import run
from app.model.instance import Release
from app.network import Network
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Package:
    folder: Path
    size: int
    changed_ns: int  # its folder's change time


async def is_unchanged(folder: Path, changed_ns: int) -> bool:
    """Whether nothing in it was written after that change of the folder itself.

    Unlike a file's other times, its change time cannot be set.
    """
    try:
        newer = await run(["find", str(folder), "-newercc", str(folder), "-print", "-quit"])
        return not newer and folder.stat().st_ctime_ns == changed_ns
    except (BackendError, FileNotFoundError):
        return False


class PackageCache:
    def __init__(self, folder: Path, scratch: Scratch, changed: Callable[[], None]) -> None:
        self._folder = folder
        self._pointer = folder / "current.json"
        self._scratch = scratch
        self._changed = changed
        self._turn = asyncio.Lock()
        self._current: Package | None = None
        self.status = "the runner package has not been downloaded yet"  # while none is current

    @property
    def current(self) -> Package | None:
        return self._current if self._current and self._current.folder.is_dir() else None

    def load(self) -> None:
        """Take up the package of an earlier run, unless a power cut or a cleaner damaged it."""
        try:
            name, size = json.loads(self._pointer.read_bytes())
            if checked_size(folder := self._folder / name) == size:
                self._current = Package(folder, size, folder.stat().st_ctime_ns)
        except (OSError, ValueError, BackendError) as error:
            log.debug("No runner package to take up: %s", error)

    async def is_intact(self, package: Package) -> bool:
        """Jobs that run as the daemon's user can write to it. If one has, it is fetched again."""
        if await is_unchanged(package.folder, package.changed_ns):
            return True
        if self._current == package:
            log.warning("%s was changed after it was unpacked", package.folder)
            self._current, self.status = (
                None,
                "the runner package was changed, and is fetched again",
            )
            self._pointer.unlink(missing_ok=True)
            self._changed()
        return False

    async def prepare(self, release: Release, network: Network) -> None:
        folder = self._folder / _folder_name(release)
        async with self._turn:
            if self.current and self.current.folder == folder:
                return
            try:
                await self._fetch(release, network, folder)
            except (BackendError, OSError) as error:
                self.status = f"runner {release.version}: {error}"
                raise BackendError(self.status) from None
            finally:
                self._changed()
        log.info("Runner %s is ready in %s", release.version, folder)

    async def prune(self, in_use: Callable[[], Collection[Path]]) -> None:
        for folder in list(self._folder.glob("*/")):
            if self.current and folder not in (self.current.folder, *in_use()):
                await self._discard(folder)

    async def _fetch(self, release: Release, network: Network, folder: Path) -> None:
        def progress(amount: str) -> None:
            self.status = f"downloading runner {release.version}: {amount}"

        draft = self._scratch.new_path()
        try:
            draft.mkdir()
            progress("connecting")
            await download(release, network, draft / "archive", progress)
            self.status = f"unpacking runner {release.version}"
            await unpack(draft / "archive", draft / "package")
            size = await asyncio.to_thread(checked_size, draft / "package")
            self._commit(draft, folder, size)
        finally:
            await self._scratch.discard(draft)

    def _commit(self, draft: Path, folder: Path, size: int) -> None:
        if folder.exists():
            folder.rename(draft / "replaced")
        (draft / "package").rename(folder)
        folder.chmod(0o755)  # so that it is the last to change, which a rename does not promise
        (draft / "pointer").write_text(json.dumps([folder.name, size]))
        (draft / "pointer").replace(self._pointer)
        self._current = Package(folder, size, folder.stat().st_ctime_ns)

    async def _discard(self, folder: Path) -> None:
        log.info("Removing runner package %s, which nothing uses", folder.name)
        await self._scratch.discard(folder)


def _folder_name(release: Release) -> str:
    """Versions are listed by the server, so one is no path until it has been checked."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", release.version, re.ASCII):
        raise BackendError(f"{release.version!r} is not a runner version")
    return release.version
