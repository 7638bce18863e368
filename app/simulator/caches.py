"""The service that `actions/cache` asks for an entry. The entries' bytes are in the blob store."""

import itertools
from collections import defaultdict
from pathlib import Path

from aiohttp import web

from app.simulator.blobs import Blob, BlobStore
from app.simulator.model import SimRepo
from app.simulator.runs import Runs

SERVICE = "/twirp/github.actions.results.api.v1.CacheService"


class Caches:
    """Unlike on GitHub, an entry serves every branch of its repo, and every `version`."""

    def __init__(self, runs: Runs, blobs: BlobStore) -> None:
        self._runs = runs
        self._blobs = blobs
        self._ids = itertools.count(1)
        self._entries: dict[SimRepo, dict[str, Blob]] = defaultdict(dict)

    def save(self, repo: SimRepo, key: str, archive: bytes | Path) -> Blob:
        blob = self._blobs.put(f"/actions-cache/{repo.id}-{next(self._ids)}", archive)
        self._entries[repo][key] = blob
        return blob

    def routes(self) -> list[web.RouteDef]:
        return [web.post(f"{SERVICE}/GetCacheEntryDownloadURL", self._find)]

    async def _find(self, request: web.Request) -> web.Response:
        if not (job := self._runs.authorized(request.headers.get("Authorization", ""))):
            return web.json_response({"code": "unauthenticated", "msg": "bad token"}, status=401)
        asked, entries = await request.json(), self._entries[job.repo]
        for wanted in (asked["key"], *asked.get("restore_keys", ())):
            newest = next((key for key in reversed(entries) if key.startswith(wanted)), None)
            if key := wanted if wanted in entries else newest:
                url = self._blobs.sign(entries[key].path)
                found = {"ok": True, "matched_key": key, "signed_download_url": url}
                return web.json_response(found)
        return web.json_response({"ok": False})
