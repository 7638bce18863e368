"""The queue, with the reason for each wait, and a page for each job."""

from aiohttp import web

from app.model.merge import UNSTARTED
from app.web.inputs import parsed
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.verdict import CAUSES
from app.web.views import feeds
from app.web.views.jobs import ID, JobQuery, Jobs

routes = web.RouteTableDef()


@routes.get("/queue")
async def queue(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    query = parsed(request.query, JobQuery)
    jobs = await Jobs.settled(services)
    found = await jobs.unfinished(query)
    if query.status is None:
        found = [job for job in found if job.status in UNSTARTED]
    paged = query.of(len(found))
    return page(
        request,
        "queue.html",
        jobs=[jobs.view(job) for job in found[paged.rows]],
        paged=paged,
        filters=query,
        waiting=await jobs.waiting(),
        running=sum(job.status not in UNSTARTED for job in services.demand.work.jobs.values()),
        certainty=feeds.certainty(services),
        pools=list(services.settings.current.pools),
        causes=CAUSES,
    )


@routes.get("/why")
async def why(request: web.Request) -> web.Response:
    jobs = await Jobs.settled(request.app[SERVICES])
    found = await jobs.find(request.query.get("q", ""))
    if len(found) == 1:
        return redirect(request, f"/jobs/{found[0].id}")
    return page(request, "run.html", jobs=found, causes=CAUSES)


@routes.get(f"/jobs/{{id:{ID}}}")
async def job(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    view = await (await Jobs.settled(services)).get(int(request.match_info["id"]))
    timeline = await services.demand.work.timeline(view.id)
    return page(request, "job.html", job=view, timeline=timeline, causes=CAUSES)
