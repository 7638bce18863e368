"""Private copies of the package, with one staged ahead so that no job waits for the copying."""

import asyncio
import logging
from dataclasses import dataclass
from pathlib import Path

from app.backends.base import BackendContext
from app.backends.process.layout import RUNNER
from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

AT_ONCE = 4  # more would only share the disk, and make the first of a burst wait for the last


@dataclass(frozen=True, slots=True)
class Recipe:
    package: Path
    user: JobUser
    whole: bool  # or else it shares the package's `externals`


class Copies:
    def __init__(self, scratch: Scratch, context: BackendContext) -> None:
        self._context = context
        self._scratch = scratch
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._staged: tuple[Recipe, asyncio.Task[Path | None]] | None = None

    async def put(self, recipe: Recipe, target: Path) -> None:
        box = await self._unstage() if self._staged and self._staged[0] == recipe else None
        self._scratch.place(box if box and box.exists() else await self._make(recipe), target)

    async def stage(self, recipe: Recipe) -> None:
        """Begin the next copy, unless it is there already."""
        if self._staged and self._staged[0] != recipe:
            await self.clear()
        if not self._staged:
            self._staged = recipe, self._context.spawn(self._make_ahead(recipe), "stage a copy")

    async def ready(self) -> None:
        if self._staged:
            await asyncio.wait([self._staged[1]])

    async def clear(self) -> None:
        if box := await self._unstage():
            await self._scratch.discard(box)

    async def _unstage(self) -> Path | None:
        staged, self._staged = self._staged, None
        return await staged[1] if staged else None

    async def _make_ahead(self, recipe: Recipe) -> Path | None:
        try:
            return await self._make(recipe)
        except (BackendError, OSError) as error:
            log.warning("Cannot stage a copy of the runner package: %s", error)
            return None

    async def _make(self, recipe: Recipe) -> Path:
        function = "copy_whole" if recipe.whole else "copy_sharing_externals"
        async with self._turns:
            return await self._scratch.fill(recipe.user, function, RUNNER, recipe.package)
