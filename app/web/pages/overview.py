"""The front page shows the verdict, the figures behind it, and the longest waits."""

from contextlib import suppress

from aiohttp import web

from app.model.runner import State
from app.model.units import duration_text
from app.planner.result import Cause
from app.store.errors import StoreError
from app.store.overview import Peak, queue_peaks
from app.web import setup
from app.web.auth.access import CALLER
from app.web.charts import Chart, Series, chart
from app.web.render import page, redirect
from app.web.services import SERVICES, Services
from app.web.views.jobs import JobQuery, Jobs
from app.web.views.status import DAY, fleet_status

LONGEST = 10
STEP = 900  # Each slot of the chart spans this many seconds.

routes = web.RouteTableDef()


@routes.get("/")
async def overview(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    setting_up = request[CALLER].may_change and await setup.is_open(services)
    if setting_up and not services.github.configured:
        return redirect(request, "/setup")
    fleet, jobs = await fleet_status(services), Jobs(services)
    oldest = map(jobs.view, (await jobs.unfinished(JobQuery(standing="waiting")))[:LONGEST])
    day, decisions = None, []
    # This page must load even then, since it says what is wrong with the database.
    with suppress(StoreError):
        day = await _last_day(services, Peak(fleet.queued, fleet.runners.get(State.BUSY, 0)))
        decisions = await services.journal.latest(5)
    return page(
        request,
        "overview.html",
        longest=[job for job in oldest if job.cause is not Cause.GITHUB_HOSTED],
        fleet=fleet,
        day=day,
        decisions=decisions,
        setting_up=setting_up,
        limits=services.settings.current.hosts,
    )


async def _last_day(services: Services, present: Peak) -> Chart:
    count = DAY // STEP
    # Slots start at fixed times, so that past slots do not change between refreshes.
    start = (services.clock.now() // STEP + 1) * STEP - DAY
    peaks = await queue_peaks(services.database, start, STEP)
    peaks[count - 1] = Peak(*map(max, present, peaks.get(count - 1, present)))
    slots = [peaks.get(slot) for slot in range(count)]
    return chart(
        "Peaks in the last 24 hours",
        [
            Series(
                "Queued for our runners", [peak.queued if peak else None for peak in slots], "muted"
            ),
            Series("Busy runners", [peak.running if peak else None for peak in slots]),
        ],
        [*(f"{duration_text(back * STEP)} ago" for back in range(count - 1, 0, -1)), "Now"],
        [
            *((count - hours * 3600 / STEP, f"{hours}h ago") for hours in (24, 16, 8)),
            (count, "now"),
        ],
    )
