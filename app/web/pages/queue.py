"""Serves the queue, with the reason for each wait, and a page for each job."""

from aiohttp import web

from app.status.references import ID
from app.web.inputs import parsed
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views import feeds
from app.web.views.jobs import JobQuery, Jobs
from app.web.views.lookup import look_up

routes = web.RouteTableDef()


@routes.get("/queue")
async def queue(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    query = parsed(request.query, JobQuery)
    jobs = await Jobs.settled(services)
    if query.status is None and query.standing is None:
        query.standing = "waiting"
    found = await jobs.unfinished(query)
    paged = query.within(len(found))
    return page(
        request,
        "queue.html",
        jobs=await jobs.views(found[paged.rows]),
        paged=paged,
        filters=query,
        tally=await jobs.tally(query.repo, query.pool),
        certainty=feeds.certainty(services),
        pools=list(services.settings.current.pools),
    )


@routes.get("/why")
async def why(request: web.Request) -> web.Response:
    found = await look_up(request.app[SERVICES], request.query.get("q", ""))
    if len(found.jobs) == 1 and not found.runs:
        return redirect(request, f"/jobs/{found.jobs[0].id}")
    return page(request, "run.html", **vars(found))


@routes.get(f"/jobs/{{id:{ID}}}")
async def job(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    view = await (await Jobs.settled(services)).get(int(request.match_info["id"]))
    timeline = await services.demand.work.timeline(view.id)
    return page(request, "job.html", job=view, timeline=timeline)
