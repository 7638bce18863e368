"""Asks the hosts what they keep between jobs, and describes it."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Self

from aiohttp import web
from pydantic import BaseModel, ConfigDict

from app.model.cache import Fetched, KeptCache
from app.scaler.hosts.backend import BackendError
from app.web.services import Services
from app.web.views.fleet import DownloadCacheView, download_cache

ANSWER_TIMEOUT = 50


@dataclass(frozen=True)
class CacheView:
    """A home, a tool cache or a volume, which belongs to one pool and one repo."""

    name: str
    host: str
    pool: str
    repo: str
    holds: str
    bytes: int
    unused_s: int


@dataclass(frozen=True)
class DownloadView:
    """A file in a host's download cache, which belongs to no pool and no repo."""

    host: str
    holds: Fetched
    source: str  # A job chose this text, and it can name a private file.
    bytes: int
    unused_s: int


class Selection(BaseModel):
    """Unknown fields are refused, because a mistyped filter would otherwise clear every cache."""

    model_config = ConfigDict(extra="forbid")

    host: str | None = None
    pool: str | None = None
    repo: str | None = None
    downloads: bool | None = None  # True selects only downloads, and False leaves them out.

    @property
    def has_downloads(self) -> bool:
        return self.downloads is not False and self.pool is None and self.repo is None

    def includes(self, view: CacheView | DownloadView) -> bool:
        if isinstance(view, DownloadView):
            return self.has_downloads
        is_repo = self.repo is None or self.repo.casefold() == view.repo.casefold()
        return is_repo and self.pool in (None, view.pool) and not self.downloads


@dataclass(frozen=True)
class Inventory:
    caches: list[CacheView] = field(default_factory=list)
    download_caches: dict[str, DownloadCacheView] = field(default_factory=dict)
    downloads: list[DownloadView] = field(default_factory=list)  # The largest file comes first.
    unreached: dict[str, str] = field(default_factory=dict)

    def for_reader(self) -> Self:
        """Leave out the downloads' names, which only the operator may see."""
        return replace(self, downloads=[])


async def inventory(services: Services, selection: Selection, clear: bool = False) -> Inventory:
    """Return what the selected hosts keep. With `clear`, also delete it."""
    known = services.settings.current.hosts
    if selection.host not in (None, *known):
        raise web.HTTPNotFound(text=f"No host is named {selection.host}.")
    if selection.downloads and not selection.has_downloads:
        raise web.HTTPBadRequest(text="Downloads belong to no pool or repo. Select them by host.")
    hosts = [host for host in sorted(known) if selection.host in (None, host)]
    answers = await asyncio.gather(*(_ask(services, host, selection, clear) for host in hosts))

    found = Inventory()
    for host, views in zip(hosts, answers, strict=True):
        if isinstance(views, str):
            found.unreached[host] = views
            continue
        files = [view for view in views if isinstance(view, DownloadView)]
        found.downloads.extend(files)
        found.caches.extend(view for view in views if isinstance(view, CacheView))
        if selection.has_downloads and (reported := download_cache(services, host)):
            # The host's report can be some seconds older than this listing.
            stored = sum(file.bytes for file in files)
            found.download_caches[host] = replace(reported, files=len(files), stored_bytes=stored)
    found.caches.sort(key=lambda view: (view.host, view.pool, view.repo, view.holds))
    found.downloads.sort(key=lambda view: (-view.bytes, view.host, view.source))
    return found


async def _ask(
    services: Services, host: str, selection: Selection, clear: bool
) -> list[CacheView | DownloadView] | str:
    """Return the host's selected caches, or the reason why the host did not answer."""
    try:
        async with asyncio.timeout(ANSWER_TIMEOUT):
            backend = await services.hosts.backend(host)
            views = {cache.name: _view(services, host, cache) for cache in await backend.caches()}
            chosen = {name: view for name, view in views.items() if selection.includes(view)}
            if clear:
                await backend.clear_caches(list(chosen))
            return list(chosen.values())
    except (BackendError, TimeoutError) as error:
        return str(error) or "it timed out"


def _view(services: Services, host: str, cache: KeptCache) -> CacheView | DownloadView:
    unused_s = max(0, round(services.clock.now() - cache.used_at))
    if cache.contents in tuple(Fetched):
        return DownloadView(host, Fetched(cache.contents), cache.key, cache.size, unused_s)
    pool, _, repo_id = cache.key.rpartition("/")
    repo = services.demand.repos.directory.repos.get(int(repo_id)) if repo_id.isdigit() else None
    repo_name = repo.name if repo else repo_id
    return CacheView(cache.name, host, pool, repo_name, cache.contents, cache.size, unused_s)
