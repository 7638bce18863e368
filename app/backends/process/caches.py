"""Keeps homes and tool caches as archives, which each runner's own user packs and unpacks.

`app.backends.caches` has the rule for what is kept. An archive lies in a folder that is closed to
jobs, and a job user reaches it only as the working directory of one call.
"""

import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from app.backends.caches import CacheStore
from app.backends.machine.mounts import mounts_under
from app.backends.process.layout import HOME, RECEIPT, TOOLS
from app.backends.process.record import LaunchRecord
from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser
from app.model.cache import KeptCache
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

# This maps `KeptCache.contents` to a path in a runner's folder.
FOLDERS = {"home": HOME, "tools": TOOLS}
_ARCHIVE = "files.tar"


class CacheArchives:
    def __init__(self, folder: Path, scratch: Scratch, spare_disk: Callable[[], float]) -> None:
        """`spare_disk` returns how many bytes are free above the host's disk floor."""
        self._folder = folder
        self._scratch = scratch
        self._spare_disk = spare_disk
        self.store = CacheStore(folder / "index.json", self._delete)

    async def restore(self, record: LaunchRecord) -> None:
        """Unpack a runner's caches and write its receipt. A damaged cache only slows the job."""
        # The receipt is not passed to the listener's shell, whose memory the job could read.
        if record.kept:
            await JobUser(record.uid).call("write_file", record.folder / RECEIPT, record.receipt)
        for contents, variant in record.kept.items():
            async with self.store.reading(record.cache_key or "", contents, variant) as cache:
                if cache and cache.size < self._spare_disk():
                    await self._unpack(cache, record)

    async def save(self, record: LaunchRecord, limits: dict[str, int]) -> None:
        """Archive a finished job's caches, if the job's receipt is intact.

        `limits` gives the most bytes to keep for each kind of contents.
        """
        if not record.kept or not await self._has_good_receipt(record):
            return
        for contents in record.kept:
            try:
                await self._pack(record, contents, int(min(limits[contents], self._spare_disk())))
            except (BackendError, OSError) as error:
                log.warning(
                    "The %s cache of %s was not kept: %s", contents, record.cache_key, error
                )

    async def sweep(self) -> None:
        """Delete the archives and the index entries that a crash has left without each other."""
        for folder in list(self._folder.glob("*/")):
            if not self.store.needs(folder.name):
                await self._delete(folder.name)
        names = (cache.name for cache in self.store.caches)
        if missing := [name for name in names if not (self._folder / name / _ARCHIVE).exists()]:
            await self.store.drop(missing)

    async def _has_good_receipt(self, record: LaunchRecord) -> bool:
        try:
            found = await JobUser(record.uid).call("read_file", record.folder / RECEIPT)
        except BackendError:
            return False
        return found == record.receipt and self.store.is_current(found)

    async def _unpack(self, cache: KeptCache, record: LaunchRecord) -> None:
        target, inside = record.folder / FOLDERS[cache.contents], self._folder / cache.name
        try:
            await JobUser(record.uid).call("unpack", _ARCHIVE, target, inside=inside)
        except (BackendError, FileNotFoundError) as error:
            log.warning("Dropping the cache %s, which cannot be unpacked: %s", cache.name, error)
            await self.store.drop([cache.name])

    async def _pack(self, record: LaunchRecord, contents: str, room: int) -> None:
        source = record.folder / FOLDERS[contents]
        if mounts_under(source):
            raise BackendError("the job left something mounted in the cache")
        user, kibibytes = JobUser(record.uid), max(0, room) // 1024
        draft = await self._scratch.fill(user, "pack", _ARCHIVE, source, kibibytes)
        name = f"{contents}-{secrets.token_hex(6)}"
        await self._scratch.place(draft, self._folder / name)
        size, key = (self._folder / name / _ARCHIVE).stat().st_size, record.cache_key or ""
        cache = KeptCache(name, key, contents, record.kept[contents], size, time.time())
        await self.store.keep(cache, record.receipt)

    async def _delete(self, name: str) -> None:
        await self._scratch.discard(self._folder / name)
