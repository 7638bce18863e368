"""Caches runner packages. A new package is only a candidate until its listener has started."""

import asyncio
import json
import logging
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from app.backends.downloads import SCRIPTS_VERSION
from app.backends.process.download import checked_size, download, unpack
from app.backends.process.downloads import wrap_package
from app.backends.process.scratch import Scratch
from app.backends.process.user import run
from app.files import write_atomically
from app.model.instance import Release
from app.model.spec import digest
from app.network import Network
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

CURRENT, CANDIDATE = "current", "candidate"


@dataclass(frozen=True, slots=True)
class Package:
    folder: Path
    size: int
    changed_ns: int  # This is the change time of the package's folder.
    version: str
    sha256: str | None
    preload: str = ""  # If the package's Node loads our preload, this is the preload's version.

    def is_of(self, release: Release, preload: str) -> bool:
        """Compare checksums too, because a release that is published again keeps its version."""
        is_same = self.version == release.version and release.sha256 in (None, self.sha256)
        return is_same and self.preload == preload


async def is_unchanged(folder: Path, changed_ns: int) -> bool:
    """Tell whether nothing in `folder` has been written since its change time was `changed_ns`.

    Change times are compared because, unlike a file's other times, they cannot be set.
    """
    try:
        newer = await run(["find", str(folder), "-newercc", str(folder), "-print", "-quit"])
        return not newer and folder.stat().st_ctime_ns == changed_ns
    except (BackendError, FileNotFoundError):
        return False


class PackageCache:
    def __init__(self, folder: Path, scratch: Scratch, changed: Callable[[], None]) -> None:
        self._folder = folder
        self._scratch = scratch
        self._changed = changed
        self._turn = asyncio.Lock()
        self._packages: dict[str, Package] = {}  # The keys are CURRENT and CANDIDATE.
        # `status` is shown while no package is current.
        self.status = "the runner package has not been downloaded yet"

    @property
    def current(self) -> Package | None:
        return self._in_role(CURRENT)

    @property
    def candidate(self) -> Package | None:
        return self._in_role(CANDIDATE)

    def load(self) -> None:
        """Load an earlier run's packages, unless a power cut or a cleaner has damaged them."""
        for role in (CURRENT, CANDIDATE):
            try:
                name, size, *release = json.loads(self._pointer(role).read_bytes())
                # Stablehand 0.1 stored no version or checksum with a package.
                release = release or [name, None]
                if checked_size(folder := self._folder / name) == size:
                    changed_ns = folder.stat().st_ctime_ns
                    self._packages[role] = Package(folder, size, changed_ns, *release)
            except (OSError, ValueError, BackendError) as error:
                log.debug("No %s runner package was loaded: %s", role, error)

    async def is_intact(self, package: Package) -> bool:
        """Tell whether a package is unchanged. A changed package is forgotten and refetched.

        Jobs that run as the daemon's user can write to the package.
        """
        if await is_unchanged(package.folder, package.changed_ns):
            return True
        for role in [role for role, each in self._packages.items() if each == package]:
            log.warning("%s was changed after it was unpacked", package.folder)
            self.status = "the runner package was changed, and is fetched again"
            self._forget(role)
            self._changed()
        return False

    async def prepare(self, release: Release, network: Network, with_preload: bool) -> None:
        """Fetch the release as the candidate.

        It becomes current at once if no package is current.
        """
        _check_version(release)
        preload = SCRIPTS_VERSION if with_preload else ""
        async with self._turn:
            if self.current and self.current.is_of(release, preload):
                self._forget(CANDIDATE)
                return
            try:
                if not (self.candidate and self.candidate.is_of(release, preload)):
                    await self._fetch(release, network, preload)
                if not self.current and self.candidate:
                    self.promote(self.candidate)
            except (BackendError, OSError) as error:
                self.status = f"runner {release.version}: {error}"
                raise BackendError(self.status) from None
            finally:
                self._changed()

    def promote(self, package: Package) -> None:
        if package == self.candidate:
            self._pointer(CANDIDATE).replace(self._pointer(CURRENT))
            self._packages[CURRENT] = self._packages.pop(CANDIDATE)
            log.info("Runner %s is ready in %s", package.version, package.folder)

    async def prune(self, in_use: Callable[[], Collection[Path]]) -> None:
        for folder in list(self._folder.glob("*/")):
            kept = (package.folder for package in self._packages.values())
            if self.current and folder not in (*kept, *in_use()):
                await self._discard(folder)

    def _in_role(self, role: str) -> Package | None:
        package = self._packages.get(role)
        return package if package and package.folder.is_dir() else None

    def _pointer(self, role: str) -> Path:
        return self._folder / f"{role}.json"

    def _forget(self, role: str) -> None:
        self._packages.pop(role, None)
        self._pointer(role).unlink(missing_ok=True)

    async def _fetch(self, release: Release, network: Network, preload: str) -> None:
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
            if preload:  # The check above has shown that no link leads out of the package.
                await wrap_package(draft / "package", draft / "scripts")
                size = await asyncio.to_thread(checked_size, draft / "package")
            self._commit(draft, release, size, preload)
        finally:
            await self._scratch.discard(draft)

    def _commit(self, draft: Path, release: Release, size: int, preload: str) -> None:
        version, sha256 = release.version, release.sha256
        folder = self._folder / version
        if self.current and self.current.version == version:
            folder = self._folder / f"{version}-{digest(sha256, preload)}"
        self._forget(CANDIDATE)
        if not self.current:
            # The current package's folder is gone, and the new package may take its name.
            self._forget(CURRENT)
        if folder.exists():
            folder.rename(draft / "replaced")
        (draft / "package").rename(folder)
        # Renaming a folder need not update its change time, which `is_unchanged` needs to be the
        # latest in the package.
        folder.chmod(0o755)
        pointer = json.dumps([folder.name, size, version, sha256, preload])
        write_atomically(self._pointer(CANDIDATE), pointer)
        changed_ns = folder.stat().st_ctime_ns
        self._packages[CANDIDATE] = Package(folder, size, changed_ns, version, sha256, preload)

    async def _discard(self, folder: Path) -> None:
        log.info("Removing runner package %s, which nothing uses", folder.name)
        await self._scratch.discard(folder)


def _check_version(release: Release) -> None:
    """Refuse a version that is unsafe as a folder's name, since the server chooses it."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", release.version, re.ASCII):
        raise BackendError(f"{release.version!r} is not a runner version")
