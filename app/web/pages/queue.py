"""Serves the queue. It sums up every cause, or lists the jobs of one cause a page at a time."""

import asyncio
from collections import Counter
from typing import NamedTuple

from aiohttp import web

from app.model.job import Job
from app.planner.result import Cause
from app.status.queue import JobStates
from app.web.inputs import parsed
from app.web.render import page
from app.web.services import SERVICES, Services
from app.web.views import feeds
from app.web.views.jobs import JobQuery, Jobs, JobView
from app.web.views.queue import AlikeJobs, by_cause

ROWS = 20  # The groups of a longer queue share this many rows, so that it fits about one screen.
LEAST_ROWS_OF_A_GROUP = 3
GROUPS_OF_A_CAUSE = 4
REPOS_NAMED = 4

routes = web.RouteTableDef()


class GroupRows(NamedTuple):
    jobs: list[JobView]
    evidence_differs: bool


class CauseSection(NamedTuple):
    groups: list[GroupRows]
    total: int
    is_cut_short: bool
    repos: list[tuple[str, int]]  # These repos have the most jobs with this cause.


@routes.get("/queue")
async def queue(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    query = parsed(request.query, JobQuery)
    jobs, states = await Jobs.settled(services), services.monitor.job_states()
    if query.status is None and query.standing is None:
        query.standing = "waiting"
    found = await jobs.unfinished(query)
    causes = await _grouped(services, states, found)
    waiting = [job for groups in causes.values() for group in groups for job in group.jobs]
    waiting_ids = {job.id for job in waiting}
    others = [job for job in found if job.id not in waiting_ids]
    listed = waiting if query.cause else others
    paged = query.within(len(listed))
    on_page = listed[paged.rows]
    shown = {job.id for job in (on_page if query.cause else _first_jobs(causes, waiting))}
    return page(
        request,
        "queue.html",
        sections={
            cause: _section(services, jobs, groups, shown) for cause, groups in causes.items()
        },
        others=[] if query.cause else await jobs.views(on_page),
        paged=paged,
        filters=query,
        tally=await jobs.tally(query.repo, query.pool),
        certainty=feeds.certainty(services),
        pools=list(services.settings.current.pools),
    )


async def _grouped(
    services: Services, states: JobStates, jobs: list[Job]
) -> dict[Cause, list[AlikeJobs]]:
    estimates = services.estimator.by_job

    def position_of(job: Job) -> int | None:
        place = states.holds.get(job.id) or estimates.get(job.id)
        return place.position if place else None

    return await asyncio.to_thread(by_cause, jobs, states, position_of)


def _first_jobs(causes: dict[Cause, list[AlikeJobs]], waiting: list[Job]) -> list[Job]:
    if len(waiting) <= ROWS:
        return waiting
    groups = [group for groups in causes.values() for group in groups[:GROUPS_OF_A_CAUSE]]
    rows = max(LEAST_ROWS_OF_A_GROUP, ROWS // len(groups))
    return [job for group in groups for job in group.jobs[:rows]]


def _section(
    services: Services, jobs: Jobs, groups: list[AlikeJobs], shown: set[int]
) -> CauseSection:
    rows = [
        GroupRows(views, group.evidence_differs)
        for group in groups
        if (views := [jobs.view(job) for job in group.jobs if job.id in shown])
    ]
    counts = Counter(job.repo_id for group in groups for job in group.jobs)
    repos = services.demand.repos.directory.repos
    return CauseSection(
        rows,
        total=counts.total(),
        is_cut_short=counts.total() > sum(len(group.jobs) for group in rows),
        repos=[(repos[id].name, n) for id, n in counts.most_common(REPOS_NAMED) if id in repos],
    )
