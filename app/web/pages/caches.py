"""Serves the page of what hosts keep between jobs."""

from aiohttp import web

from app.web.auth.access import CALLER
from app.web.inputs import parsed
from app.web.paging import PageQuery
from app.web.render import page
from app.web.services import SERVICES
from app.web.views.caches import Selection, inventory

routes = web.RouteTableDef()


class CachesQuery(PageQuery):
    host: str | None = None


@routes.get("/caches")
async def caches(request: web.Request) -> web.Response:
    query = parsed({"per_page": "25", **request.query}, CachesQuery)
    found = await inventory(request.app[SERVICES], Selection(host=query.host))
    found = found if request[CALLER].may_change else found.for_reader()
    paged = query.within(len(found.downloads))
    return page(request, "caches.html", found=found, host=query.host, paged=paged)
