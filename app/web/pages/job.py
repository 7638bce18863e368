"""Serves the page of one job."""

from aiohttp import web

from app.status.outcomes import outcome_of
from app.status.references import ID
from app.web.charts.picker import range_query
from app.web.render import page
from app.web.services import SERVICES
from app.web.views.job_charts import charts_of
from app.web.views.job_report import report_on
from app.web.views.jobs import Jobs

# The link to the job's host shows this many seconds before and after the job.
MARGIN = 600

routes = web.RouteTableDef()


@routes.get(f"/jobs/{{id:{ID}}}")
async def job(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    view = await (await Jobs.settled(services)).get(int(request.match_info["id"]))
    report = await report_on(services, view)
    if view.standing == "running":
        services.demand.requests.steps(report.evidence.job)
    start, end = view.started_at, view.completed_at
    return page(
        request,
        "job.html",
        job=view,
        report=report,
        outcome=outcome_of(view.conclusion),
        drawn=charts_of(report),
        around=range_query(start - MARGIN, end + MARGIN) if start and end else {},
        timeline=await services.demand.work.timeline(view.id),
    )
