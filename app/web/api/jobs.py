"""These routes list the queue, and say why a job waits."""

from aiohttp import web

from app.status.references import ID
from app.web.inputs import parsed
from app.web.render import json_reply
from app.web.services import SERVICES
from app.web.views import feeds
from app.web.views.job_report import report_on
from app.web.views.jobs import JobQuery, Jobs
from app.web.views.lookup import look_up

routes = web.RouteTableDef()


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
            "jobs": await jobs.views(found[paged.rows]),
        }
    )


@routes.get(f"/api/v1/jobs/{{id:{ID}}}")
async def job(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    view = await (await Jobs.settled(services)).get(int(request.match_info["id"]))
    timeline = [step._asdict() for step in await services.demand.work.timeline(view.id)]
    report = await report_on(services, view)
    return json_reply({**vars(view), **report.fields, "timeline": timeline})


@routes.get("/api/v1/why")
async def why(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    found = await look_up(services, request.query.get("q", ""))
    jobs = [{**vars(view), **(await report_on(services, view)).fields} for view in found.jobs]
    return json_reply({"jobs": jobs, "runs": found.runs})
