"""Serves the list of the kinds of job, and the page of a workflow or of one of its jobs."""

from collections.abc import Iterable
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from app.capacity.kinds import KindSummary, job_rows
from app.capacity.series import DAY
from app.capacity.sizing.runners import PERIOD
from app.capacity.step_times import step_summaries
from app.model.size import UNKNOWN, JobKind
from app.store.periods import repo_named, sampled_runs
from app.store.steps import steps_by_job
from app.web.charts.picker import range_picker
from app.web.inputs import form_of, parsed
from app.web.paging import PageQuery
from app.web.render import page, redirect, url_for
from app.web.services import SERVICES, Services
from app.web.views import marks
from app.web.views.workflow import failure_plot, run_plots

MOST_RUNS = 300
MOST_STEPS = 15

routes = web.RouteTableDef()


class WorkflowQuery(BaseModel):
    repo: str
    workflow: str | None = None
    job: str | None = None


class ResetForm(WorkflowQuery):
    job: str


@routes.get("/workflows")
async def list_kinds(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    advice = services.advisor.advice
    kinds = sorted(advice.kinds, key=lambda summary: not summary.trends)
    paged = parsed(request.query, PageQuery).within(len(kinds))
    return page(
        request,
        "workflows.html",
        rows=_rows(services, kinds[paged.rows]),
        changed=sum(bool(summary.trends) for summary in kinds),
        judged=sum(summary.trends is not None for summary in kinds),
        paged=paged,
        days=PERIOD // DAY,
        computed_at=advice.at,
        problem=services.advisor.problem,
    )


@routes.get("/workflow")
async def show(request: web.Request) -> web.Response:
    services, query = request.app[SERVICES], parsed(request.query, WorkflowQuery)
    repo_id, advisor = await _repo_id(services, query), services.advisor
    picker = range_picker(request.query, services.clock.now(), "30d")
    period = picker.during.start, picker.during.end
    jobs, one_in = await sampled_runs(
        services.database, repo_id, query.workflow, query.job, period, MOST_RUNS
    )
    steps = await steps_by_job(services.database, [job.id for job in jobs])
    kinds = (each for each in advisor.advice.kinds if each.kind[:2] == (repo_id, query.workflow))
    rows = _rows(services, kinds)
    size = advisor.sizes.profiles.get(JobKind(repo_id, query.workflow, query.job or ""), UNKNOWN)
    return page(
        request,
        "workflow.html",
        query=query,
        rows=[row for row in rows if query.job in (None, row["name"])],
        days=PERIOD // DAY,
        size=size,
        sizing_pool=_sizing_pool(services, jobs[-1].pool) if jobs else None,
        picker=picker,
        runs=len(jobs),
        one_in=one_in,
        plots=run_plots(jobs, picker.during, size),
        failures=failure_plot(jobs, picker.during),
        keys=marks.KEYS,
        steps=step_summaries((job, steps.get(job.id, ())) for job in jobs)[:MOST_STEPS],
    )


@routes.post("/workflow/reset")
async def reset_size(request: web.Request) -> web.Response:
    services, form = request.app[SERVICES], parsed(await form_of(request), ResetForm)
    kind = JobKind(await _repo_id(services, form), form.workflow, form.job)
    if kind not in services.advisor.sizes.profiles:
        raise web.HTTPNotFound(text=f"No size has been learned for {form.job}.")
    await services.advisor.sizes.reset(kind)
    response = redirect(request, "/workflow", "The size is reset. The next runs teach a new one.")
    response.headers["Location"] = url_for(request, "/workflow", **form.model_dump())
    return response


def _sizing_pool(services: Services, name: str | None) -> str | None:
    """Return the pool's name if its settings take the place of a learned size."""
    pool = services.settings.current.pools.get(name or "")
    return name if pool and (pool.cpus or pool.memory) else None


def _rows(services: Services, kinds: Iterable[KindSummary]) -> list[dict[str, Any]]:
    return job_rows(kinds, services.advisor.advice.repo_names, services.advisor.sizes.profiles)


async def _repo_id(services: Services, query: WorkflowQuery) -> int:
    if (repo_id := await repo_named(services.database, query.repo)) is None:
        raise web.HTTPNotFound(text=f"No repo named {query.repo} is known. Write it as OWNER/NAME.")
    return repo_id
