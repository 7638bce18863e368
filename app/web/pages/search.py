"""Finds the job or the run that a link or an id names."""

from aiohttp import web

from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views.lookup import look_up

routes = web.RouteTableDef()


@routes.get("/search")
@routes.get("/why")
async def why(request: web.Request) -> web.Response:
    found = await look_up(request.app[SERVICES], request.query.get("q", ""))
    if len(found.jobs) == 1 and not found.runs:
        return redirect(request, f"/jobs/{found.jobs[0].id}")
    return page(request, "run.html", **vars(found))
