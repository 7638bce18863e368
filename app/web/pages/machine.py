"""Serves the page of one host: what it runs now, and what it ran."""

import asyncio

from aiohttp import web

from app.store import periods
from app.web.charts.picker import range_picker
from app.web.render import page
from app.web.services import SERVICES
from app.web.views import fleet, machine, marks
from app.web.views.queue_plot import queue_plot

MOST_JOBS = 1000

routes = web.RouteTableDef()


@routes.get("/hosts/{name}")
async def show(request: web.Request) -> web.Response:
    services, name = request.app[SERVICES], request.match_info["name"]
    database, now = services.database, services.clock.now()
    await services.settled()
    host = next((host for host in fleet.hosts(services) if host.name == name), None)
    # A host that has left the config file keeps its page for as long as it has a history.
    if not host and not await periods.has_run_jobs(database, name):
        raise web.HTTPNotFound(text=f"There is no host named {name}.")
    picker = range_picker(request.query, now, "24h")
    during = picker.during
    jobs, peaks, queue = await asyncio.gather(
        periods.jobs_on_host(database, name, during.start, during.end, MOST_JOBS + 1),
        periods.host_peaks(database, name, during.start, during.end, during.slot_length),
        queue_plot(services, during),
    )
    repos = {id: repo.name for id, repo in services.demand.repos.directory.repos.items()}
    active = host.active_jobs if host else ()
    return page(
        request,
        "machine.html",
        name=name,
        host=host,
        limit=services.settings.current.hosts.get(name),
        shares=list(machine.shares(host)) if host else [],
        picker=picker,
        lanes=machine.job_lanes(during, jobs[:MOST_JOBS], active, repos, now),
        keys=marks.KEYS,
        drawn_since=jobs[-1].queued_at if jobs[MOST_JOBS:] else None,
        most_jobs=MOST_JOBS,
        plots=[*machine.reading_plots(during, peaks), queue],
    )
