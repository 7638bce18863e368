"""One host's part of a `root`: hands out folders for runners, takes them back, and tidies up."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Collection
from pathlib import Path

from app.backends.base import BackendContext
from app.backends.machine import runner_processes
from app.backends.process.copies import Copies, Recipe
from app.backends.process.layout import Layout
from app.backends.process.packages import PackageCache
from app.backends.process.runner import LaunchRecord
from app.backends.process.scratch import Scratch
from app.backends.process.tools import ToolCaches
from app.backends.process.user import JobUser
from app.model.instance import LaunchSpec
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)


class Site:
    def __init__(
        self,
        layout: Layout,
        records: Callable[[], Collection[LaunchRecord]],
        context: BackendContext,
    ) -> None:
        self.layout = layout
        self._records = records
        self._scratch = Scratch(layout.scratch)
        self.packages = PackageCache(layout.packages, self._scratch, context.changed)
        self.copies = Copies(self._scratch, context)
        self._tools = ToolCaches(layout.tools, self._scratch, lambda: {r.tools for r in records()})
        self._last_keys: dict[Path, str | None] = {}

    def plan(self, spec: LaunchSpec, user: JobUser, keep_tools: bool) -> LaunchRecord:
        """Where a new runner goes. These places are its own once `records` lists the result."""
        if not (package := self.packages.current):
            raise BackendError(self.packages.status)
        if spec.registration:
            box = self.layout.persistent / spec.name
            return LaunchRecord(box=box, uid=user.uid, package=package.folder)
        tools = self._tools.choose(spec.cache_key, user) if spec.cache_key and keep_tools else None
        slot = self._choose_slot(spec.cache_key)
        return LaunchRecord(box=slot, uid=user.uid, package=package.folder, tools=tools)

    async def furnish(self, record: LaunchRecord, persistent: bool) -> None:
        assert record.package
        user = JobUser(record.uid)
        if record.tools:
            await self._tools.lend(record.tools, user)
        # An update rewrites `externals`, and so can any job that runs as the package's owner.
        recipe = Recipe(record.package, user, whole=persistent or user.is_daemon)
        await self.copies.put(recipe, record.box)
        if recipe.whole:
            record.package = None

    async def stage(self, user: JobUser) -> None:
        if package := self.packages.current:
            await self.copies.stage(Recipe(package.folder, user, whole=user.is_daemon))

    async def vacate(self, record: LaunchRecord, tool_cache_size: int) -> None:
        await self._scratch.discard(record.box)
        if record.tools:
            try:
                await self._tools.take_back(record.tools, JobUser(record.uid), tool_cache_size)
            except (BackendError, OSError) as error:
                log.warning("Dropping the tool cache in %s: %s", record.tools, error)
                await self._scratch.discard(record.tools)

    async def prune(self) -> None:
        await self.packages.prune(lambda: {record.package for record in self._records()})

    async def tidy(self) -> None:
        """Remove what a killed daemon left half-made, and what nothing needs any more."""
        await self._scratch.sweep()
        await self._tools.expire()
        await self.prune()
        live = {process.folder.parent for process in await asyncio.to_thread(runner_processes)}
        for slot in list(self.layout.slots.iterdir()):
            if slot not in live and all(slot != record.box for record in self._records()):
                await self._scratch.discard(slot)

    def _choose_slot(self, key: str | None) -> Path:
        """Compilers key their caches by path, so a repo gets its last slot again if it can."""
        taken = {record.box for record in self._records()}
        familiar = [slot for slot, last in self._last_keys.items() if key and last == key]
        numbered = (self.layout.slots / str(number) for number in itertools.count(1))
        slots = itertools.chain(familiar, numbered)
        slot = next(slot for slot in slots if slot not in taken and not slot.exists())
        self._last_keys[slot] = key
        return slot
