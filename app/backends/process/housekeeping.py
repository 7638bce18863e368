"""Keeps a host's folders in order in the background, since removing a cache can take minutes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path

from app.backends.base import BackendContext, contained
from app.backends.eviction import disk_shortfall, lacks_inodes
from app.backends.machine.disks import DiskUse, disks_of
from app.backends.process import temporary
from app.backends.process.accounts import JobUsers
from app.backends.process.host_folder import HostFolder
from app.backends.process.layout import Layout, real
from app.backends.process.leases import holds_lease
from app.backends.process.record import LaunchRecord
from app.backends.process.roots import Roots, earlier_hooks_folder, remove_if_unused
from app.backends.process.runner import ManagedRunner
from app.backends.process.scratch import Leftovers
from app.backends.process.temporary import TemporaryFolders
from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

SWEEP_INTERVAL = 3600
# The pause lets the launch that woke housekeeping go first, and makes a burst of launches wake it
# once.
PAUSE = 0.1
RETRY_INTERVAL = 60  # A failed chore is tried again after this many seconds.
REMOVAL_DELAY = 3  # The scaler usually removes a runner within this time of the end of its job.
SAVE_TIMEOUT = 60


class Housekeeping:
    def __init__(
        self,
        context: BackendContext,
        runners: Callable[[], Collection[ManagedRunner]],
        roots: Roots,
    ) -> None:
        self.leftovers = Leftovers()
        config = context.config
        self.temporary = TemporaryFolders(
            (config.state_dir, config.name, config.install_id), self.leftovers
        )
        self._context = context
        self._runners = runners
        self._roots = roots
        self._tidying = asyncio.Lock()
        # A host has several folders if its `root` has changed.
        self._folders: dict[Layout, HostFolder] = {}
        self._opening = asyncio.Lock()
        self._current: tuple[HostFolder, JobUsers] | None = None
        self._wake = asyncio.Event()
        self._sweep_at = self._early_sweep_at = self._leave_at = 0.0

    async def folder(self, layout: Layout) -> HostFolder:
        async with self._opening:
            for moved in [each for each in self._folders if real(each.home) != each.home]:
                await self._folders.pop(moved).copies.clear()
            if layout not in self._folders:
                folder = HostFolder(
                    layout, self._records, self._is_leased, self.leftovers, self._context
                )
                await asyncio.to_thread(folder.packages.load)
                self._folders[layout] = folder
            return self._folders[layout]

    def look_after(self, folder: HostFolder, users: JobUsers) -> None:
        """Make `folder` the folder to tidy, and start the chores that are due."""
        if self._current != (folder, users):
            self._current, self._sweep_at = (folder, users), 0
        self.wake()

    def wake(self) -> None:
        self._wake.set()

    async def purge(self, present: Layout, *, keep_root: bool) -> None:
        """Remove the host's folder in every `root` that it has had, and its temporary folders."""
        self._current = None
        async with self._tidying:
            await self.temporary.remove_all()
            for layout in (*self._roots.earlier(present), present):
                if not self._roots.is_anothers(layout):
                    await self._remove(layout, keep_root=keep_root and layout == present)

    async def wait_for_caches(self, key: str | None) -> None:
        """Wait until the runners with this cache key that have finished their jobs are removed.

        A job that `needs` another job is launched just as that job ends. Without this wait it would
        get a second slot, whose caches are cold.
        """
        began = time.monotonic()

        def is_leaving(runner: ManagedRunner) -> bool:
            progress, waited = runner.transcript.progress, time.monotonic() - began
            patience = SAVE_TIMEOUT if runner.turn.locked() else REMOVAL_DELAY
            return (
                progress.took_job and not (progress.in_job and runner.running) and waited < patience
            )

        alike = [runner for runner in self._runners() if key and runner.record.cache_key == key]
        for runner in alike:
            runner.refresh()
        while any(is_leaving(runner) for runner in alike if runner in self._runners()):
            await asyncio.sleep(0.02)

    async def run(self) -> None:
        while await self._wake.wait():
            await asyncio.sleep(PAUSE)
            self._wake.clear()
            try:
                with contained("cannot tidy up"):
                    async with self._tidying:
                        if self._current and not self._context.config.is_former:
                            await self._tidy(*self._current)
            except BackendError as error:
                log.debug("Host %s: %s", self._context.host, error)
                self._sweep_at = min(self._sweep_at, time.monotonic() + RETRY_INTERVAL)

    async def aclose(self) -> None:
        self._current = None
        for folder in self._folders.values():
            with contextlib.suppress(OSError):
                await folder.copies.clear()

    async def _tidy(self, folder: HostFolder, users: JobUsers) -> None:
        for each in list(self._folders.values()):
            await each.leases.release_abandoned()
        if time.monotonic() >= self._early_sweep_at and self._is_short_of_disk(folder):
            self._sweep_at, self._early_sweep_at = 0, time.monotonic() + RETRY_INTERVAL
        if time.monotonic() >= self._sweep_at and not self._roots.is_shared:
            self._sweep_at = time.monotonic() + SWEEP_INTERVAL
            for each in list(self._folders.values()):
                await each.sweep()
            await self.temporary.sweep(users.members, self._temporary_in_use)
        for path in self.leftovers.unmounted():
            await self.leftovers.remove(path)
        await folder.evict()
        for other in self._folders.values():
            if other is folder and self._current:
                other.restock()
            else:
                other.copies.keep([])
        await self._leave_earlier_roots(folder.layout)

    def _is_short_of_disk(self, folder: HostFolder) -> bool:
        """Tell whether a disk on which a sweep could free space is short of bytes or inodes."""
        floor = self._context.config.host.min_free_disk
        disks = disks_of([(folder.layout.home, DiskUse.RUNNERS), (temporary.BASE, DiskUse.NEEDED)])
        return any(disk_shortfall(disk, floor) or lacks_inodes(disk, floor) for disk in disks)

    async def _leave_earlier_roots(self, present: Layout) -> None:
        for layout in self._roots.earlier(present):
            is_used = any(record.layout == layout for record in self._records())
            if is_used or time.monotonic() < self._leave_at:
                continue
            self._leave_at = time.monotonic() + RETRY_INTERVAL
            await self._remove(layout, keep_root=False)
            self._leave_at = 0.0
            if not earlier_hooks_folder(self._context.config, layout):
                self._roots.forget(layout)

    async def _remove(self, layout: Layout, *, keep_root: bool) -> None:
        await (await self.folder(layout)).remove()
        self._folders.pop(layout, None)
        if not keep_root:
            remove_if_unused(layout)

    def _is_leased(self, user: JobUser) -> bool:
        return any(holds_lease(layout, user) for layout in self._folders)

    def _records(self) -> list[LaunchRecord]:
        return [runner.record for runner in self._runners()]

    def _temporary_in_use(self) -> set[Path]:
        return {record.temporary for record in self._records() if record.temporary}
