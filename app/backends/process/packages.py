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
from app.model.instance import Release
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Package:
    folder: Path
    size: int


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
            if checked_size(self._folder / name) == size:
                self._current = Package(self._folder / name, size)
        except (OSError, ValueError, BackendError) as error:
            log.debug("No runner package to take up: %s", error)

    async def prepare(self, release: Release) -> None:
        folder = self._folder / _folder_name(release)
        async with self._turn:
            if self.current and self.current.folder == folder:
                return
            try:
                await self._fetch(release, folder)
            except (BackendError, OSError) as error:
                self.status = f"runner {release.version}: {error}"
                raise BackendError(self.status) from None
            finally:
                self._changed()
        log.info("Runner %s is ready in %s", release.version, folder)

    async def prune(self, in_use: Callable[[], Collection[Path | None]]) -> None:
        for folder in list(self._folder.glob("*/")):
            if self.current and folder not in (self.current.folder, *in_use()):
                await self._discard(folder)

    async def _fetch(self, release: Release, folder: Path) -> None:
        def progress(amount: str) -> None:
            self.status = f"downloading runner {release.version}: {amount}"

        box = self._scratch.new_path()
        try:
            box.mkdir()
            progress("connecting")
            await download(release, box / "archive", progress)
            self.status = f"unpacking runner {release.version}"
            await unpack(box / "archive", box / "package")
            size = await asyncio.to_thread(checked_size, box / "package")
            self._commit(box, Package(folder, size))
        finally:
            await self._scratch.discard(box)

    def _commit(self, box: Path, package: Package) -> None:
        if package.folder.exists():
            package.folder.rename(box / "replaced")
        (box / "package").rename(package.folder)
        (box / "pointer").write_text(json.dumps([package.folder.name, package.size]))
        (box / "pointer").replace(self._pointer)
        self._current = package

    async def _discard(self, folder: Path) -> None:
        log.info("Removing runner package %s, which nothing uses", folder.name)
        await self._scratch.discard(folder)


def _folder_name(release: Release) -> str:
    """Versions are listed by the server, so one is no path until it has been checked."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", release.version, re.ASCII):
        raise BackendError(f"{release.version!r} is not a runner version")
    return release.version
