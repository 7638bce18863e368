"""The JSON API. Actions reply `{message}`, and failures `{error}`."""

from aiohttp import web
from pydantic import BaseModel, Field, JsonValue

from app.web import actions
from app.web.access import ACCESS
from app.web.inputs import json_of, parsed
from app.web.render import json_reply
from app.web.services import SERVICES
from app.web.signin import LOCAL_PATH
from app.web.views import feeds, fleet
from app.web.views.jobs import ID, JobQuery, Jobs
from app.web.views.settings import setting_view
from app.web.views.status import fleet_status, problems

routes = web.RouteTableDef()


class DecisionQuery(BaseModel):
    limit: int = Field(100, ge=1, le=1000)


class NewValue(BaseModel):
    value: JsonValue


class NewLink(BaseModel):
    next: str = Field("/", pattern=LOCAL_PATH)


@routes.get("/api/v1/status")
async def status(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    return json_reply(await fleet_status(services, await Jobs.settled(services)))


@routes.get("/api/v1/demand")
async def demand(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    query = parsed(request.query, JobQuery)
    jobs = await Jobs.settled(services)
    found = await jobs.unfinished(query)
    paged = query.of(len(found))
    return json_reply(
        {
            "queued": services.scaler.plan.queued,
            "complete": services.demand.repos.complete,
            "certainty": feeds.certainty(services),
            "total": paged.total,
            "page": paged.page,
            "next_page": paged.next_page,
            "jobs": [jobs.view(job) for job in found[paged.rows]],
        }
    )


@routes.get(f"/api/v1/jobs/{{id:{ID}}}")
async def job(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    view = await (await Jobs.settled(services)).get(int(request.match_info["id"]))
    timeline = [step._asdict() for step in await services.demand.work.timeline(view.id)]
    return json_reply({**vars(view), "timeline": timeline})


@routes.get("/api/v1/why")
async def why(request: web.Request) -> web.Response:
    jobs = await Jobs.settled(request.app[SERVICES])
    return json_reply({"jobs": await jobs.find(request.query.get("q", ""))})


@routes.get("/api/v1/runners")
async def runners(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    views = [fleet.runner_view(services, runner) for runner in fleet.present_runners(services)]
    return json_reply({"runners": views})


@routes.post("/api/v1/runners")
async def add_runner(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    runner, message = await actions.add_runner(services, await json_of(request, actions.NewRunner))
    return json_reply({"message": message, "runner": fleet.runner_view(services, runner)}, 201)


class Removal(BaseModel):
    force: bool = False


@routes.delete("/api/v1/runners/{key:[^/]+}")
@routes.post("/api/v1/runners/{key:[^/]+}/{verb:drain|resume}")
async def change_runner(request: web.Request) -> web.Response:
    key, verb = request.match_info["key"], request.match_info.get("verb", "remove")
    if verb == "remove" and parsed(request.query, Removal).force:
        verb = "kill"
    return json_reply({"message": await actions.change_runner(request.app[SERVICES], key, verb)})


@routes.get("/api/v1/hosts")
async def hosts(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    return json_reply({"hosts": fleet.hosts(services), "failing": fleet.failing_launches(services)})


@routes.post("/api/v1/hosts/{name}/{verb:drain|resume}")
async def change_host(request: web.Request) -> web.Response:
    name, verb = request.match_info["name"], request.match_info["verb"]
    return json_reply({"message": await actions.change_host(request.app[SERVICES], name, verb)})


@routes.get("/api/v1/decisions")
async def decisions(request: web.Request) -> web.Response:
    limit = parsed(request.query, DecisionQuery).limit
    return json_reply({"decisions": await request.app[SERVICES].journal.latest(limit)})


@routes.get("/api/v1/github")
async def github(request: web.Request) -> web.Response:
    return json_reply(feeds.github_view(request.app[SERVICES]))


@routes.get("/api/v1/admission")
async def admission(request: web.Request) -> web.Response:
    return json_reply(await request.app[SERVICES].admission.report())


@routes.get("/api/v1/settings")
async def settings(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    views = [setting_view(row) for row in services.settings.rows()]
    return json_reply({"settings": views, "problems": problems(services)})


@routes.get("/api/v1/settings/{key}")
async def setting(request: web.Request) -> web.Response:
    return json_reply(setting_view(request.app[SERVICES].settings.row(request.match_info["key"])))


@routes.put("/api/v1/settings/{key}")
@routes.delete("/api/v1/settings/{key}")
async def change_setting(request: web.Request) -> web.Response:
    services, key = request.app[SERVICES], request.match_info["key"]
    if request.method == "PUT":
        value = (await json_of(request, NewValue)).value
        message = await actions.store_setting(services, key, value)
    else:
        message = await actions.reset_setting(services, key)
    row = next((vars(setting_view(r)) for r in services.settings.rows() if r.key == key), {})
    return json_reply({**row, "message": message})


@routes.post("/api/v1/sign-in-links")
async def new_sign_in_link(request: web.Request) -> web.Response:
    link = await json_of(request, NewLink)
    return json_reply({"path": request.app[ACCESS].sign_in_path(link.next)})
