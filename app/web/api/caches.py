"""These routes list and clear the caches that hosts keep between jobs."""

import asyncio
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict

from app.model.cache import KeptCache
from app.model.units import counted, size_text
from app.scaler.hosts.backend import BackendError
from app.web.inputs import parsed
from app.web.render import json_reply
from app.web.services import SERVICES, Services

routes = web.RouteTableDef()

ANSWER_TIMEOUT = 50

View = dict[str, Any]


class Selection(BaseModel):
    """Unknown fields are refused, because a mistyped filter would otherwise clear every cache."""

    model_config = ConfigDict(extra="forbid")

    host: str | None = None
    pool: str | None = None
    repo: str | None = None

    def includes(self, view: View) -> bool:
        is_repo = self.repo is None or self.repo.casefold() == view["repo"].casefold()
        return is_repo and self.pool in (None, view["pool"])


@routes.get("/api/v1/caches")
async def list_caches(request: web.Request) -> web.Response:
    return json_reply(await _on_each_host(request, clear=False))


@routes.delete("/api/v1/caches")
async def clear_caches(request: web.Request) -> web.Response:
    reply = await _on_each_host(request, clear=True)
    count, size = len(reply["caches"]), size_text(sum(each["bytes"] for each in reply["caches"]))
    message = f"Cleared {counted(count, 'cache')} of {size}." if count else "No cache matches."
    return json_reply({"message": message, **reply})


async def _on_each_host(request: web.Request, clear: bool) -> dict[str, Any]:
    if empty := [name for name, value in request.query.items() if not value.strip()]:
        raise web.HTTPBadRequest(text=f"{empty[0]}: give a name, or leave it out.")
    services, selection = request.app[SERVICES], parsed(request.query, Selection)
    known = services.settings.current.hosts
    if selection.host not in (None, *known):
        raise web.HTTPNotFound(text=f"No host is named {selection.host}.")
    views: list[View] = []
    unreached: dict[str, str] = {}

    async def ask(host: str) -> None:
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                backend = await services.hosts.backend(host)
                found = (_view(services, host, cache) for cache in await backend.caches())
                chosen = list(filter(selection.includes, found))
                if clear:
                    await backend.clear_caches([view["name"] for view in chosen])
                views.extend(chosen)
        except (BackendError, TimeoutError) as error:
            unreached[host] = str(error) or "it timed out"

    await asyncio.gather(*(ask(host) for host in known if selection.host in (None, host)))
    views.sort(key=lambda view: (view["host"], view["pool"], view["repo"], view["holds"]))
    return {"caches": views, "unreached": unreached}


def _view(services: Services, host: str, cache: KeptCache) -> View:
    pool, _, repo_id = cache.key.rpartition("/")
    repo = services.demand.repos.directory.repos.get(int(repo_id)) if repo_id.isdigit() else None
    return {
        "name": cache.name,
        "host": host,
        "pool": pool,
        "repo": repo.name if repo else repo_id,
        "holds": cache.contents,
        "bytes": cache.size,
        "unused_s": max(0, round(services.clock.now() - cache.used_at)),
    }
