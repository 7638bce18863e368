"""Keeps the files of a download cache on disk, within its budget and above the disk floor."""

import asyncio
import hashlib
import logging
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from app.backends.caches import CacheStore
from app.backends.downloads.draft import Draft
from app.backends.downloads.origins import RemoteFile
from app.backends.downloads.ranges import FileVersion
from app.backends.eviction import disk_shortfall, lacks_inodes
from app.backends.machine.disks import DiskUse, disk_of
from app.model.cache import Fetched, KeptCache

log = logging.getLogger(__name__)

FILES, ACTIONS = "files/", "public/actions"
DRAFT_LIFETIME = 60.0  # An unfinished download that no job has used for this long is dropped.
MOST_DRAFTS = 64
MOST_FILES = 2000
_USE_STEP = 60.0  # A file's time of use is saved at most this often, since each range uses it.


def name_of(file: RemoteFile, version: FileVersion) -> str:
    return f"{FILES}{hashlib.sha256(repr((*file, *version)).encode()).hexdigest()[:40]}"


class DownloadStore:
    """The name of each cache is the path of its file in the store's folder."""

    def __init__(
        self, folder: Path, budget: Callable[[], int], min_free_disk: Callable[[], int]
    ) -> None:
        self.index = CacheStore(folder / "files.json", self._delete)
        self.drafts: dict[str, Draft] = {}
        self._folder = folder
        self._budget, self._min_free_disk = budget, min_free_disk
        self._making_room = asyncio.Lock()

    @property
    def budget(self) -> int:
        return self._budget()

    async def load(self) -> None:
        """Drop what a crash or a person has left half made."""
        shutil.rmtree(self._folder / "drafts", ignore_errors=True)
        for name in ("drafts", "files"):
            (self._folder / name).mkdir(mode=0o700, exist_ok=True)
        for path in [*self._folder.glob("files/*"), *self._folder.glob(f"{ACTIONS}/*/*")]:
            if not self.index.get(name := str(path.relative_to(self._folder))):
                await self._delete(name)
        await self.index.drop([each.name for each in self.index.caches if not self._is_whole(each)])

    def has(self, name: str) -> bool:
        """Say whether a whole file is kept under this name, and count that as a use."""
        cache = self.index.get(name)
        if cache is None or not self._is_whole(cache):
            return False
        if time.time() - cache.used_at > _USE_STEP:
            self.index.update(replace(cache, used_at=time.time()))
        return True

    def open(self, name: str) -> BinaryIO:
        """Open a draft or a kept file. It stays readable even if it is evicted."""
        path = self.drafts[name].path if name in self.drafts else self._folder / name
        return path.open("rb", buffering=0)

    async def draft(self, name: str, size: int) -> Draft | None:
        """Return the draft of a file, and begin it if need be. Return None if there is no room."""
        async with self._making_room:
            if name not in self.drafts:
                if len(self.drafts) >= MOST_DRAFTS or not await self._make_room(size):
                    return None
                self.drafts[name] = Draft(self._folder / "drafts" / secrets.token_hex(8), size)
            return self.drafts[name]

    async def keep(self, name: str, key: str, contents: Fetched, variant: str = "") -> None:
        """Turn a complete draft into a kept file, which replaces its earlier version."""
        if (draft := self.drafts.get(name)) is None:
            return  # The disk ran short, and the draft was dropped after its last job left it.
        path, receipt = self._folder / name, self.index.new_receipt()
        draft.users += 1
        try:
            await asyncio.to_thread(draft.sync)
            path.parent.mkdir(exist_ok=True)
            if contents is Fetched.ACTION:
                path.parent.chmod(0o755)
                draft.path.chmod(0o644)
            draft.path.replace(path)
        except OSError as error:
            log.warning("The download %s was not kept: %s", key, error.strerror)
            return
        finally:
            self.discard(name)
        cache = KeptCache(name, key, contents, variant, draft.size - draft.missing, time.time())
        await self.index.keep(cache, receipt)

    def discard(self, name: str) -> None:
        if draft := self.drafts.pop(name, None):
            draft.close()
            with suppress(OSError):
                draft.path.unlink()

    async def tidy(self) -> None:
        is_short = self._shortfall(0) > 0
        for name, draft in list(self.drafts.items()):
            if not draft.users and (is_short or time.monotonic() > draft.used_at + DRAFT_LIFETIME):
                self.discard(name)
        await self._evict(0)

    async def _make_room(self, size: int) -> bool:
        """Evict files for a new one, unless evicting them all would not be enough."""
        kept = sum(cache.size for cache in self.index.caches)
        if self._budget_left(size) < 0 or self._shortfall(size) > kept:
            return False
        await self._evict(size)
        return not self._shortfall(size)

    async def _evict(self, size: int) -> None:
        one_file = int(len(self.index.caches) >= MOST_FILES)
        await self.index.evict(max(0, self._budget_left(size)), self._shortfall(size) or one_file)

    def _budget_left(self, size: int) -> int:
        return self.budget - size - sum(draft.size for draft in self.drafts.values())

    def _shortfall(self, size: int) -> int:
        disk, floor = disk_of(self._folder, DiskUse.RUNNERS), self._min_free_disk()
        promised = size + sum(draft.missing for draft in self.drafts.values())
        return disk_shortfall(disk, floor, promised) or int(lacks_inodes(disk, floor))

    def _is_whole(self, cache: KeptCache) -> bool:
        with suppress(OSError):
            return (self._folder / cache.name).stat().st_size == cache.size
        return False

    async def _delete(self, name: str) -> None:
        with suppress(OSError):
            await asyncio.to_thread((self._folder / name).unlink)
            if name.startswith(ACTIONS):
                (self._folder / name).parent.rmdir()  # This fails while the action has other files.
