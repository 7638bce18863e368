"""These routes list and change runners and hosts, and list the scaler's decisions."""

from aiohttp import web
from pydantic import BaseModel, Field

from app.status.wording import describe
from app.web import actions
from app.web.auth.guard import operator_only
from app.web.inputs import json_of, parsed
from app.web.render import json_reply
from app.web.services import SERVICES
from app.web.views import fleet
from app.web.views.runners import log_of, present_runners, runner_view

routes = web.RouteTableDef()


class DecisionQuery(BaseModel):
    limit: int = Field(100, ge=1, le=1000)


@routes.get("/api/v1/runners")
async def runners(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    views = [runner_view(services, runner) for runner in present_runners(services)]
    return json_reply({"runners": views})


@routes.post("/api/v1/runners")
async def add_runner(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    runner, message = await actions.add_runner(services, await json_of(request, actions.NewRunner))
    return json_reply({"message": message, "runner": runner_view(services, runner)}, 201)


class Removal(BaseModel):
    force: bool = False


@routes.delete("/api/v1/runners/{key:[^/]+}")
@routes.post("/api/v1/runners/{key:[^/]+}/{verb:drain|resume}")
async def change_runner(request: web.Request) -> web.Response:
    key, verb = request.match_info["key"], request.match_info.get("verb", "remove")
    if verb == "remove" and parsed(request.query, Removal).force:
        verb = "kill"
    return json_reply({"message": await actions.change_runner(request.app[SERVICES], key, verb)})


@routes.get("/api/v1/runners/{name:[^/]+}/log")
@operator_only
async def runner_log(request: web.Request) -> web.Response:
    return json_reply(await log_of(request.app[SERVICES], request.match_info["name"]))


@routes.get("/api/v1/hosts")
async def hosts(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    return json_reply({"hosts": fleet.hosts(services), "failing": fleet.failing_launches(services)})


@routes.post("/api/v1/hosts/{name}/{verb:drain|resume}")
async def change_host(request: web.Request) -> web.Response:
    name, verb = request.match_info["name"], request.match_info["verb"]
    return json_reply({"message": await actions.change_host(request.app[SERVICES], name, verb)})


@routes.post("/api/v1/hosts/{name}/forget")
async def forget_host(request: web.Request) -> web.Response:
    reason = request.app[SERVICES].controls.forget_host(request.match_info["name"])
    return json_reply({"message": describe(reason)})


@routes.get("/api/v1/decisions")
async def decisions(request: web.Request) -> web.Response:
    limit = parsed(request.query, DecisionQuery).limit
    return json_reply({"decisions": await request.app[SERVICES].journal.latest(limit)})


@routes.get("/api/v1/admission")
async def admission(request: web.Request) -> web.Response:
    return json_reply(await request.app[SERVICES].admission.report())
