"""Makes private copies of the runner package ahead of time, so that no job waits for a copy."""

import asyncio
import logging
import time
from dataclasses import dataclass
from pathlib import Path

from app.backends.base import BackendContext
from app.backends.process.layout import RUNNER
from app.backends.process.packages import Package, PackageCache, is_unchanged
from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

# More copies at once would only share the disk, and would delay the first runner of a burst.
AT_ONCE = 4
RETRY_INTERVAL = 60


@dataclass(frozen=True, slots=True)
class CopySpec:
    package: Package
    # This user makes a whole copy. If `owner` is None, the daemon makes a copy that any user can
    # take over, and that shares the package's `externals`.
    owner: JobUser | None

    @property
    def is_open_to_jobs(self) -> bool:
        """Tell whether jobs can change the package and the spare copies, as with `trust_jobs`."""
        return self.owner is not None and self.owner.is_daemon


@dataclass(frozen=True, slots=True)
class SpareCopy:
    spec: CopySpec
    folder: Path
    changed_ns: int

    async def is_intact(self) -> bool:
        if self.spec.is_open_to_jobs:
            return await is_unchanged(self.folder, self.changed_ns)
        return self.folder.exists()


class Copies:
    def __init__(self, scratch: Scratch, packages: PackageCache, context: BackendContext) -> None:
        self._scratch = scratch
        self._packages = packages
        self._context = context
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._spares: list[SpareCopy] = []
        self._wanted: list[CopySpec] = []
        self._stocking: asyncio.Task[None] | None = None
        self._progressed = asyncio.Event()
        self._retry_at = 0.0

    @property
    def size(self) -> int:
        """Return the bytes in the spare copies, ignoring small copies that share `externals`."""
        return sum(spare.spec.package.size for spare in self._spares if spare.spec.owner)

    async def put(self, spec: CopySpec, user: JobUser, target: Path) -> None:
        folder = await self._take_spare(spec) or await self._make(spec)
        if spec.owner is None:
            await self._scratch.fill(user, "take_over", RUNNER, folder=folder)
        await self._scratch.place(folder, target)

    def keep(self, wanted: list[CopySpec]) -> None:
        """Make or discard spare copies in the background until they match `wanted`.

        All entries of `wanted` must be equal.
        """
        self._wanted = wanted
        lacking = len(self._spares) < len(wanted) and time.monotonic() > self._retry_at
        if (lacking or self._surplus()) and (not self._stocking or self._stocking.done()):
            self._stocking = self._context.spawn(self._stock(), "copy the package")

    async def ready(self) -> None:
        """Wait until there is a spare copy, or until no copy is being made."""
        while self._stocking and not self._stocking.done() and not self._has_spare():
            self._progressed.clear()
            await self._progressed.wait()

    async def clear(self) -> None:
        self.keep([])
        if self._stocking:
            await asyncio.wait([self._stocking])

    async def _stock(self) -> None:
        try:
            while (surplus := self._surplus()) or len(self._spares) < len(self._wanted):
                if surplus:
                    self._spares.remove(surplus)
                    await self._scratch.discard(surplus.folder)
                else:
                    folder = await self._make(spec := self._wanted[0])
                    self._spares.append(SpareCopy(spec, folder, folder.stat().st_ctime_ns))
                    self._progressed.set()
        except (BackendError, OSError) as error:
            log.warning("Cannot make a spare copy of the runner package: %s", error)
            self._retry_at = time.monotonic() + RETRY_INTERVAL
        finally:
            self._progressed.set()

    async def _take_spare(self, spec: CopySpec) -> Path | None:
        while spare := next((each for each in self._spares if each.spec == spec), None):
            self._spares.remove(spare)
            if await spare.is_intact():
                return spare.folder
            await self._scratch.discard(spare.folder)
        return None

    def _has_spare(self) -> bool:
        return any(spare.spec in self._wanted for spare in self._spares)

    def _surplus(self) -> SpareCopy | None:
        stale = (spare for spare in self._spares if spare.spec not in self._wanted)
        return next(stale, self._spares[-1] if len(self._spares) > len(self._wanted) else None)

    async def _make(self, spec: CopySpec) -> Path:
        function = "copy_whole" if spec.owner else "copy_for_anyone"
        maker = spec.owner or JobUser.daemon()
        async with self._turns:
            folder = await self._scratch.fill(maker, function, RUNNER, spec.package.folder)
        if spec.is_open_to_jobs and not await self._packages.is_intact(spec.package):
            await self._scratch.discard(folder)
            raise BackendError(self._packages.status)
        return folder
