"""The front page shows the verdict, the figures behind it, and the longest waits."""

from contextlib import suppress

from aiohttp import web

from app.model.runner import State
from app.planner.result import Cause
from app.store.errors import StoreError
from app.store.overview import Peak, queue_peaks
from app.web import setup
from app.web.auth.access import CALLER
from app.web.charts.picker import RangePicker, range_picker
from app.web.charts.plots import Plot, Series, over_time
from app.web.render import page, redirect
from app.web.services import SERVICES, Services
from app.web.views.jobs import JobQuery, Jobs
from app.web.views.status import FleetStatus, fleet_status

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
        chart = await _queue_chart(services, picker, fleet)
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


async def _queue_chart(services: Services, picker: RangePicker, fleet: FleetStatus) -> Plot:
    """A job that the job hooks hold counts as queued, as it does in the stored samples."""
    during = picker.during
    samples = await queue_peaks(
        services.database, during.slot_starts[0], during.end, during.slot_length
    )
    held, busy = fleet.runners.get("held", 0), fleet.runners.get(State.BUSY, 0)
    samples.append(Peak(picker.now, fleet.queued + held, busy))
    queued = during.peaks((peak.at, peak.queued) for peak in samples)
    running = during.peaks((peak.at, peak.running) for peak in samples)
    series = [Series("Waiting for our runners", queued, "muted"), Series("Running", running)]
    return over_time("Most jobs at once", during, series)
