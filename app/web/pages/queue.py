"""Serves the queue, with the reason for each wait."""

from aiohttp import web

from app.web.inputs import parsed
from app.web.render import page
from app.web.services import SERVICES
from app.web.views import feeds
from app.web.views.jobs import JobQuery, Jobs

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
