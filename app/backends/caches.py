"""Tracks the caches that a process or Docker host keeps between jobs, within its budget.

No job ever writes to a kept cache. Each runner gets a copy, and that copy replaces the cache only
if the guard has shown that the job belonged to the default branch. So whichever job GitHub gives to
a runner, that job sees nothing that another ref wrote.

The guard's proof is a receipt: a file in the runner that holds a random value. For a job of any
other ref, the guard empties the file before the job's first step, so the job cannot learn the
value. No process that outlives the guard may ever have held that value.
"""

import contextlib
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from app.backends.eviction import evictions
from app.backends.output import was_cancelled
from app.files import write_atomically
from app.model.cache import KeptCache
from app.model.instance import Activity, Instance

log = logging.getLogger(__name__)

RECEIPT_VARIABLE = "STABLEHAND_GUARD_RECEIPT"


class _Index(BaseModel):
    caches: list[KeptCache] = []
    # The epoch rises whenever a person clears caches, which voids the earlier receipts.
    epoch: int = 0


def finished_a_job(instance: Instance) -> bool:
    """Tell whether a runner ran its job to the end, so that no cache of its is half written."""
    activity = instance.activity or Activity()
    was_ended = activity.out_of_memory or activity.incident or was_cancelled(instance.output)
    return instance.took_job and instance.exit_code == 0 and not was_ended


class CacheStore:
    """Keeps the index of caches. The backend stores their files, and deletes unlisted files."""

    def __init__(self, index: Path, delete: Callable[[str], Awaitable[None]]) -> None:
        self._index = index
        self._delete = delete
        self._readers: Counter[str] = Counter()
        saved = _Index()
        with contextlib.suppress(OSError, ValueError):  # Without the index, no cache is trusted.
            saved = _Index.model_validate_json(index.read_bytes())
        self._caches = {cache.name: cache for cache in saved.caches}
        self._epoch = saved.epoch

    @property
    def caches(self) -> list[KeptCache]:
        return list(self._caches.values())

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(cache.key for cache in self.caches)

    def get(self, name: str) -> KeptCache | None:
        return self._caches.get(name)

    def new_receipt(self) -> str:
        return f"{self._epoch}-{secrets.token_hex(16)}"

    def is_current(self, receipt: str) -> bool:
        """Tell whether a receipt is newer than the last time that a person cleared caches.

        An older copy could bring back what that person removed.
        """
        return receipt.startswith(f"{self._epoch}-")

    def needs(self, name: str) -> bool:
        return name in self._caches or self._readers[name] > 0

    @contextlib.asynccontextmanager
    async def reading(self, *identity: str) -> AsyncIterator[KeptCache | None]:
        """Yield the cache with that identity, whose files stay until the block ends."""
        cache = next((each for each in self.caches if each.identity == identity), None)
        if cache is None:
            yield None
            return
        self.update(replace(cache, used_at=time.time()))
        self._readers += Counter([cache.name])
        try:
            yield cache
        finally:
            self._readers -= Counter([cache.name])
            if not self.needs(cache.name):
                await self._delete(cache.name)

    def update(self, cache: KeptCache) -> None:
        self._caches[cache.name] = cache
        self._save()

    async def keep(self, cache: KeptCache, receipt: str) -> None:
        """Replace the cache with the same identity, or delete `cache` if its receipt is void."""
        if not self.is_current(receipt):
            await self._delete(cache.name)
            return
        former = {each.name for each in self.caches if each.identity == cache.identity}
        self._caches[cache.name] = cache
        await self.drop(former - {cache.name})

    async def drop(self, names: Iterable[str]) -> None:
        dropped = [name for name in names if self._caches.pop(name, None)]
        self._save()
        for name in dropped:
            if not self.needs(name):
                await self._delete(name)

    async def clear(self, names: Collection[str]) -> None:
        self._epoch += 1
        await self.drop(names)

    async def evict(self, budget: int, disk_shortfall: int) -> None:
        if due := evictions(self.caches, budget, disk_shortfall, time.time()):
            log.info("Removing the caches %s", ", ".join(due))
            await self.drop(due)

    def _save(self) -> None:
        """Save the index if the disk has room. A stale index can only lose caches."""
        with contextlib.suppress(OSError):
            self._index.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            saved = _Index(caches=self.caches, epoch=self._epoch)
            write_atomically(self._index, saved.model_dump_json())
