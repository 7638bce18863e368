"""Keeps the runner for one platform, packed as guests are given it.

A new version is tried in the next guest, and replaces the old one once it has started there.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

from app.backends.output import start_failure
from app.backends.process.packages import Package, PackageCache
from app.backends.process.scratch import Leftovers, Scratch
from app.backends.vm.driver import Driver
from app.backends.vm.guest import Guest
from app.backends.vm.launch import PackedRunner
from app.model.host import RejectedRelease
from app.model.instance import Release
from app.model.spec import digest
from app.network import Network


class GuestPackages:
    def __init__(self, folder: Path, driver: Driver, changed: Callable[[], None]) -> None:
        self.rejected: RejectedRelease | None = None
        self._folder, self._driver = folder, driver
        self._scratch = Scratch(folder / "scratch", Leftovers())
        self._cache = PackageCache(folder / "unpacked", self._scratch, changed)
        self._cache.load()
        self._turn = asyncio.Lock()
        self._trial: tuple[Guest, Package] | None = None
        self._failed: Package | None = None

    @property
    def awaited(self) -> str | None:
        """This says what launches wait for, and is None once a runner is ready."""
        if (current := self._cache.current) is None:
            return self._cache.status
        return None if self._packed(current).exists() else f"packing runner {current.version}"

    async def prepare(self, release: Release, network: Network, with_preload: bool) -> None:
        async with self._turn:
            for name in ("scratch", "unpacked", "packed"):
                (self._folder / name).mkdir(parents=True, exist_ok=True)
            await self._scratch.sweep()
            await self._cache.prepare(release, network, with_preload)
            packages = [each for each in (self._cache.current, self._cache.candidate) if each]
            for package in packages:
                if not self._packed(package).exists():
                    await self._driver.pack(package.folder, draft := self._scratch.new_path())
                    await self._scratch.place(draft, self._packed(package))
            # A running guest has its package open, so deleting the file does not disturb it.
            for old in set((self._folder / "packed").iterdir()) - set(map(self._packed, packages)):
                old.unlink()
            await self._cache.prune(tuple)
            # The scaler asks again every few minutes, in case the cause was put right.
            self._failed = None
            self.rejected = self.rejected if self._cache.candidate else None

    def for_guest(self, guest: Guest) -> PackedRunner | None:
        new, current = self._cache.candidate, self._cache.current
        if new and new != self._failed and not self._trial and self._packed(new).exists():
            self._trial = guest, new
            return PackedRunner(self._packed(new), is_untried=True)
        return PackedRunner(self._packed(current), False) if current and not self.awaited else None

    def follow_trial(self) -> None:
        if not self._trial:
            return
        guest, package = self._trial
        is_over, status = not (guest.is_launching or guest.is_running), guest.status()
        if status.started:
            self._cache.promote(package)
            self.rejected = None
        elif status.broken and (current := self._cache.current):
            cause = start_failure(guest.logs().output, status.exit_code)
            self._failed = package
            self.rejected = RejectedRelease(package.version, cause, current.version)
        if is_over or status.started or status.broken:
            self._trial = None

    def _packed(self, package: Package) -> Path:
        contents = digest(package.sha256, package.preload)
        return self._folder / "packed" / f"{package.version}-{contents}"
