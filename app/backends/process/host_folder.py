"""Manages one host's part of a `root`, in which it makes and removes runners' folders."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import cast

from app.backends.base import BackendContext
from app.backends.eviction import disk_shortfall, lacks_inodes
from app.backends.machine import runner_processes
from app.backends.machine.disks import DiskUse, disk_of, free_disk
from app.backends.process.caches import CacheArchives
from app.backends.process.copies import Copies, CopySpec
from app.backends.process.environment import home_mode
from app.backends.process.layout import Layout, all_as_laid_out, as_laid_out, real
from app.backends.process.leases import Leases, holds_lease
from app.backends.process.packages import Package, PackageCache
from app.backends.process.record import LaunchRecord
from app.backends.process.roots import SITE
from app.backends.process.scratch import Leftovers, Scratch
from app.backends.process.trial import ListenerTrial, Upgrade
from app.backends.process.user import JobUser
from app.model.disk import Disk
from app.model.instance import LaunchSpec
from app.model.spec import digest
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost

BURST = 10  # This many runners can start at once without waiting for a copy.
# A package of up to this many bytes is copied quickly enough to need only one spare copy.
QUICK_COPY = 50 * 10**6
# After a shortage of inodes no spare copies are made for this many seconds, because new copies
# would use up the inodes that the old ones freed.
INODE_PAUSE = 3600
_TOOL_CACHE_VARIABLES = {"RUNNER_TOOL_CACHE", "AGENT_TOOLSDIRECTORY"}


class HostFolder:
    def __init__(
        self,
        layout: Layout,
        records: Callable[[], Collection[LaunchRecord]],
        is_leased: Callable[[JobUser], bool],
        leftovers: Leftovers,
        context: BackendContext,
    ) -> None:
        self.layout = layout
        self._records = records
        self._leftovers = leftovers
        self._context = context
        self._no_spares_until = 0.0
        self._scratch = Scratch(layout.scratch, leftovers)
        self.packages = PackageCache(layout.packages, self._scratch, context.changed)
        self.copies = Copies(self._scratch, self.packages, context)
        self.caches = CacheArchives(layout.caches, self._scratch, self._spare_disk)
        self.leases = Leases(layout, self._users_in_use, is_leased)
        self.trial = ListenerTrial(layout.trial, self._scratch, self.copies, self.leases)
        self.upgrade = Upgrade(self.packages, self.trial)

    def plan(self, spec: LaunchSpec, user: JobUser) -> LaunchRecord:
        """Choose a new runner's folder and caches.

        They are reserved once `records` lists the result.
        """
        slot = self.layout.persistent / spec.name if spec.registration else self._free_slot(spec)
        record = LaunchRecord(slot=slot, uid=user.uid, owns_user=holds_lease(self.layout, user))
        if kept := self._caches_for(spec, slot):
            record.cache_key, record.kept = spec.cache_key, kept
            record.receipt = self.caches.store.new_receipt()
        return record

    async def set_up(self, record: LaunchRecord) -> None:
        user, package = JobUser(record.uid), self._package
        # An update rewrites `externals`, and so can any job that runs as the package's owner.
        owner = user if record.persistent or user.is_daemon else None
        record.package = package.folder
        await self.copies.put(CopySpec(package, owner), user, record.slot)
        await self.caches.restore(record)
        if owner:
            record.package = None
        if record.persistent and self._host.runner_version:
            record.pinned_package = package.folder.name

    async def renew_program(self, record: LaunchRecord, *, failed_to_start: bool) -> None:
        """Reinstall the package in a stopped persistent runner that is pinned or cannot start.

        The host's package has been tried, whereas a runner that updates itself installs a release
        untried.
        """
        user, package = JobUser(record.uid), self.packages.current
        if not package:
            return
        is_outdated = record.pinned_package not in (None, package.folder.name)
        if not (is_outdated or failed_to_start):
            return
        if user.is_daemon and not await self.packages.is_intact(package):
            raise BackendError(self.packages.status)
        function = "replace_program" if is_outdated else "undo_update"
        await user.call(function, record.folder, package.folder)
        if is_outdated:
            record.pinned_package = package.folder.name

    async def keep_caches(self, record: LaunchRecord) -> None:
        budget = self._host.cache_budget
        limits = {"home": budget, "tools": min(budget, self._host.tool_cache_size)}
        await self.caches.save(record, limits)

    async def tear_down(self, record: LaunchRecord) -> None:
        await self._scratch.discard(slot := as_laid_out(record.slot))
        if os.path.lexists(slot) and (error := self._leftovers.errors().get(slot)):
            raise BackendError(error)
        for cache in record.former_caches:
            await self._scratch.discard(cache)

    def restock(self) -> None:
        """Set the number of spare copies.

        On a full disk, caches are evicted before spare copies.
        """
        package, owner = self.packages.current, None if self._host.run_as else JobUser.daemon()
        if lacks_inodes(self._disk, self._host.min_free_disk):
            self._no_spares_until = time.monotonic() + INODE_PAUSE
        if not package or time.monotonic() < self._no_spares_until:
            return self.copies.keep([])
        count = 1
        if owner and package.size > QUICK_COPY:
            most = min(BURST, self._host.max_runners, self._host.ceiling or BURST)
            running = sum(not record.persistent for record in self._records())
            count = max(1, min(most - running, self._host.cache_budget // 4 // package.size))
        while count and self._shortfall(extra=count * package.size - self.copies.size):
            count -= 1
        return self.copies.keep([CopySpec(package, owner)] * count)

    async def evict(self) -> None:
        """Evict caches to free bytes.

        A cache is a single archive, so evicting it frees no inodes.
        """
        budget = max(0, self._host.cache_budget - self.copies.size)
        await self.caches.store.evict(budget, self._shortfall())

    @property
    def unused_budget(self) -> int:
        kept = sum(cache.size for cache in self.caches.store.caches)
        return self._host.cache_budget - self.copies.size - kept

    async def prune(self) -> None:
        await self.packages.prune(self._in_use)

    async def sweep(self) -> None:
        """Remove what a killed daemon left half-made, and what nothing needs any more."""
        await self._scratch.sweep()
        await self.prune()
        await self.caches.sweep()
        live = {process.folder.parent for process in await asyncio.to_thread(runner_processes)}
        parents = (self.layout.slots, *self.layout.former_caches)
        for folder in [child for parent in parents for child in parent.glob("*")]:
            if real(folder) not in live and folder not in self._in_use():
                await self._scratch.discard(folder)

    async def remove(self) -> None:
        """Remove the host's folder, which its runners must have left. Raise if any part stays."""
        home, layout = self.layout.home, self.layout
        processes = await asyncio.to_thread(runner_processes) if home.exists() else []
        if any(each.folder.is_relative_to(part) for each in processes for part in layout.parts):
            raise BackendError(f"a runner that has no record still runs in {home}")
        await self.copies.clear()
        await self.trial.give_back()
        await self.leases.release_all()
        for folder in [child for parent in layout.job_user_parents for child in parent.glob("*")]:
            await self._scratch.discard(folder)
        await self._scratch.sweep()
        for part in layout.parts:
            await self._leftovers.remove(part)
        for part in filter(os.path.lexists, layout.parts):
            cause = self._leftovers.errors().get(part, "a job left something mounted there")
            raise BackendError(f"{part} cannot be removed: {cause}")
        (home / SITE).unlink(missing_ok=True)
        # A folder that holds anything else stays, because it may be a new `root`.
        with suppress(OSError):
            home.rmdir()

    def _caches_for(self, spec: LaunchSpec, slot: Path) -> dict[str, str]:
        """Return the cache variants of a slot.

        Slots share none, as tools remember their own path.
        """
        host, kept = self._host, {}
        if spec.cache_key and host.cache_budget and not spec.registration:
            if home_mode(host) == "repo" and "HOME" not in spec.env:
                kept["home"] = digest(slot.name, sorted(host.home_links))
            if host.tool_cache_size and not _TOOL_CACHE_VARIABLES & spec.env.keys():
                kept["tools"] = digest(slot.name)
        return kept

    def _spare_disk(self) -> float:
        free = free_disk(self.layout.home)
        return math.inf if free is None else free - self._host.min_free_disk

    def _users_in_use(self) -> set[int]:
        trying = [self.trial.user.uid] if self.trial.user else []
        return {*trying, *(record.uid for record in self._records())}

    def _shortfall(self, extra: int = 0) -> int:
        package = self.packages.current
        needed = extra + (package.size if package else 0)
        return disk_shortfall(self._disk, self._host.min_free_disk, needed)

    def _free_slot(self, spec: LaunchSpec) -> Path:
        """Return a free slot.

        Each repo has its own slots, since compilers key their caches by path.
        """
        stem, taken = f"{digest(spec.workspace_key)}-" if spec.workspace_key else "", self._in_use()
        slots = (self.layout.slots / f"{stem}{number}" for number in itertools.count(1))
        return next(slot for slot in slots if slot not in taken and not os.path.lexists(slot))

    def _in_use(self) -> set[Path]:
        return all_as_laid_out(path for record in self._records() for path in record.paths)

    @property
    def _disk(self) -> Disk | None:
        return disk_of(self.layout.home, DiskUse.RUNNERS)

    @property
    def _package(self) -> Package:
        if not (package := self.packages.current):
            raise BackendError(self.packages.status)
        return package

    @property
    def _host(self) -> ProcessHost:
        return cast("ProcessHost", self._context.config.host)
