"""These routes give the status, the problems and the doctor's report, and run trials."""

import os

from aiohttp import web

from app.status.doctor.report import row_of
from app.web.inputs import json_of
from app.web.render import json_reply
from app.web.services import SERVICES
from app.web.views import doctor, feeds
from app.web.views.problems import problem_views
from app.web.views.status import fleet_status

routes = web.RouteTableDef()


@routes.get("/api/v1/status")
async def status(request: web.Request) -> web.Response:
    return json_reply(await fleet_status(request.app[SERVICES]))


@routes.get("/api/v1/problems")
async def problems(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    return json_reply({"problems": problem_views(services.monitor.assess().problems)})


@routes.get("/api/v1/github")
async def github(request: web.Request) -> web.Response:
    return json_reply(feeds.github_view(request.app[SERVICES]))


@routes.get("/api/v1/doctor")
async def examine(request: web.Request) -> web.Response:
    _, findings = await doctor.examine(request.app[SERVICES])
    return json_reply({"findings": findings})


@routes.post("/api/v1/doctor/guests")
async def boot_guests(request: web.Request) -> web.Response:
    results = await doctor.boot_guests(request.app[SERVICES])
    return json_reply({"findings": [row_of(each) for each in results]})


@routes.post("/api/v1/doctor/launch")
async def try_launch(request: web.Request) -> web.Response:
    pool = (await json_of(request, doctor.TrialLaunch)).pool
    return json_reply({"findings": [await doctor.try_launch(request.app[SERVICES], pool)]})


@routes.post("/api/v1/alerts/test")
async def test_alerts(request: web.Request) -> web.Response:
    return json_reply({"receivers": await doctor.test_alerts(request.app[SERVICES])})


@routes.post("/api/v1/stop")
async def stop(request: web.Request) -> web.Response:
    if os.getpid() == 1:
        raise web.HTTPConflict(text="The daemon is its container's main process.")
    request.app[SERVICES].stop_requested.send()
    return json_reply({"message": "The daemon is stopping. Running jobs carry on."})
