"""Serves the page of one job."""

from aiohttp import web

from app.status.references import ID
from app.web.render import page
from app.web.services import SERVICES
from app.web.views.jobs import Jobs

routes = web.RouteTableDef()


@routes.get(f"/jobs/{{id:{ID}}}")
async def job(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    view = await (await Jobs.settled(services)).get(int(request.match_info["id"]))
    timeline = await services.demand.work.timeline(view.id)
    return page(request, "job.html", job=view, timeline=timeline)
