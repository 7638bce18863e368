"""The front page shows the verdict, the figures behind it, and the longest waits."""

from contextlib import suppress

from aiohttp import web

from app.planner.result import Cause
from app.store.errors import StoreError
from app.web import setup
from app.web.auth.access import CALLER
from app.web.charts.picker import range_picker
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views.jobs import JobQuery, Jobs
from app.web.views.queue_plot import queue_plot
from app.web.views.status import fleet_status

LONGEST = 10

routes = web.RouteTableDef()


@routes.get("/")
async def overview(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    setting_up = request[CALLER].may_change and await setup.is_open(services)
    if setting_up and not services.github.configured:
        return redirect(request, "/setup")
    fleet, jobs = await fleet_status(services), Jobs(services)
    oldest = map(jobs.view, (await jobs.unfinished(JobQuery(standing="waiting")))[:LONGEST])
    picker = range_picker(request.query, services.clock.now(), "24h")
    chart, decisions = None, []
    # This page must load even then, since it says what is wrong with the database.
    with suppress(StoreError):
        chart = await queue_plot(services, picker.during)
        decisions = await services.journal.latest(5)
    return page(
        request,
        "overview.html",
        longest=[job for job in oldest if job.cause is not Cause.GITHUB_HOSTED],
        fleet=fleet,
        chart=chart,
        picker=picker,
        decisions=decisions,
        setting_up=setting_up,
        limits=services.settings.current.hosts,
    )
