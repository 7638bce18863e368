"""Tool caches and homes that outlast ephemeral runners.

A cache serves one job at a time, so a key has as many as it runs jobs at once. Each keeps its path,
which installed tools remember, and is closed to other users while no job has it.
"""

import contextlib
import itertools
import json
import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path

from app.backends.eviction import KeptCache, evictions
from app.backends.machine.mounts import mounts_under
from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser
from app.model.spec import digest
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

CONTENTS = "files"  # the job user's folder in a cache
_NOTE = "cache.json"


class CacheStore:
    def __init__(
        self, folder: Path, scratch: Scratch, in_use: Callable[[], Collection[Path]]
    ) -> None:
        self._folder = folder
        self._scratch = scratch
        self._in_use = in_use
        self._notes: dict[str, tuple[str, int, float]] = {}  # by name: key, size, last use

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(key for key, _, _ in self._notes.values() if key)

    def load(self) -> None:
        for cache in self._folder.glob("*"):
            self._notes[cache.name] = "", 0, 0  # unless it says otherwise, it has expired
            with contextlib.suppress(OSError, ValueError, TypeError):
                key, size, used_at = json.loads((cache / _NOTE).read_bytes())
                self._notes[cache.name] = str(key), int(size), float(used_at)

    def choose(self, kind: str, *identity: object) -> Path:
        """The first free cache of those with this identity."""
        taken = self._in_use()
        names = (f"{kind}-{digest(*identity)}-{number}" for number in itertools.count(1))
        return next(path for name in names if (path := self._folder / name) not in taken)

    async def lend(self, cache: Path, user: JobUser) -> None:
        if cache.name not in self._notes or not cache.exists():
            await self._scratch.discard(cache)  # the remains of one that was given up
            await self._scratch.place(
                await self._scratch.fill(user, "make_folder", CONTENTS), cache
            )
        cache.chmod(0o755)

    async def take_back(self, cache: Path, key: str, user: JobUser) -> None:
        try:
            if mounts_under(cache):
                raise BackendError("its job left something mounted there")
            cache.chmod(0o755)
            kilobytes = await user.call("kilobytes", CONTENTS, inside=cache)
            cache.chmod(0o700)
            note = key, int(kilobytes) * 1024, time.time()
            (cache / _NOTE).unlink(missing_ok=True)
            (cache / _NOTE).write_text(json.dumps(note))
            self._notes[cache.name] = note
        except (BackendError, OSError, ValueError) as error:
            if cache.exists():
                log.warning("Dropping the cache in %s: %s", cache, error)
            await self._drop(cache.name)

    async def cap(self, cache: Path, limit: int) -> None:
        """Fit those of one identity. The first is used most, so later ones give way to it."""
        stem = cache.name.rstrip("0123456789")
        for name in sorted(filter(lambda name: name.startswith(stem), self._notes), key=_natural):
            size = self._notes.get(name, ("", 0))[1]
            if size <= limit:
                limit -= size
            elif name == cache.name or self._folder / name not in self._in_use():
                await self._drop(name)

    async def evict(self, budget: int, shortfall: Callable[[], int]) -> None:
        """One at a time, since jobs take caches and free space meanwhile."""
        while due := evictions(self._kept(), budget, shortfall(), time.time()):
            log.info("Removing the cache %s", self._folder / due[0])
            await self._drop(due[0])

    def _kept(self) -> list[KeptCache]:
        taken = {path.name for path in self._in_use()}
        return [KeptCache(name, *note[1:], name in taken) for name, note in self._notes.items()]

    async def _drop(self, name: str) -> None:
        self._notes.pop(name, None)
        await self._scratch.discard(self._folder / name)


def _natural(name: str) -> tuple[int, str]:
    return len(name), name
