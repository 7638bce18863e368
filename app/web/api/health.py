"""How things stand: the verdict, the problems, and the doctor's checks."""

from aiohttp import web

from app.web.render import json_reply
from app.web.services import SERVICES
from app.web.views import feeds
from app.web.views.jobs import Jobs
from app.web.views.status import fleet_status

routes = web.RouteTableDef()


@routes.get("/api/v1/status")
async def status(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    return json_reply(await fleet_status(services, await Jobs.settled(services)))


@routes.get("/api/v1/github")
async def github(request: web.Request) -> web.Response:
    return json_reply(feeds.github_view(request.app[SERVICES]))
