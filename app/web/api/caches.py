"""These routes list and clear the caches that hosts keep between jobs."""

from aiohttp import web

from app.model.units import counted, size_text
from app.web.auth.access import CALLER
from app.web.inputs import parsed
from app.web.render import json_reply
from app.web.services import SERVICES
from app.web.views.caches import Selection, inventory

routes = web.RouteTableDef()


@routes.get("/api/v1/caches")
async def list_caches(request: web.Request) -> web.Response:
    found = await inventory(request.app[SERVICES], _selection(request))
    return json_reply(found if request[CALLER].may_change else found.for_reader())


@routes.delete("/api/v1/caches")
async def clear_caches(request: web.Request) -> web.Response:
    gone = await inventory(request.app[SERVICES], _selection(request), clear=True)
    parts = [
        f"{counted(len(views), noun)} of {size_text(sum(view.bytes for view in views))}"
        for noun, views in (("cache", gone.caches), ("download", gone.downloads))
        if views
    ]
    message = f"Cleared {' and '.join(parts)}." if parts else "No cache matches."
    lists = {"caches": gone.caches, "downloads": gone.downloads, "unreached": gone.unreached}
    return json_reply({"message": message, **lists})


def _selection(request: web.Request) -> Selection:
    if empty := [name for name, value in request.query.items() if not value.strip()]:
        raise web.HTTPBadRequest(text=f"{empty[0]}: give a name, or leave it out.")
    return parsed(request.query, Selection)
