"""Jobs, each with the latest plan's reason for its wait."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from aiohttp import web

from app.model.job import Feed, Job, Status
from app.model.labels import Labels
from app.model.merge import UNSTARTED
from app.model.reason import because
from app.planner.result import Cause, Wait
from app.planner.routing.matching import Catalog
from app.status.wording import describe, next_step
from app.store.overview import job_ids_of_run
from app.web.paging import PageQuery
from app.web.services import Services

ID = r"[0-9]{1,18}"  # fits SQLite's integers

_UNPLANNED = Wait(Cause.UNKNOWN, because("not-planned"))
_JOB_URL = re.compile(rf"(?:(?:[0-9]|/actions)/jobs?/|(?<!/actions)/runs/|check_run_id=)({ID})\b")
_RUN_URL = re.compile(rf"/actions/runs/({ID})\b")


@dataclass(frozen=True)
class JobView:
    id: int
    repo: str
    name: str
    workflow: str | None
    branch: str | None
    run_id: int
    labels: Labels
    status: Status
    conclusion: str | None
    pool: str | None
    cause: Cause | None  # None, like the next two, for a job that runs or has finished
    detail: str | None
    next_step: str | None
    queued_at: float
    started_at: float | None
    completed_at: float | None
    waited_s: float
    runner: str | None
    found_by: Feed
    url: str | None


@dataclass(slots=True)
class Waiting:
    """The jobs that wait for one cause."""

    jobs: int
    since: float  # of the oldest, like the reason
    why: Wait


class JobQuery(PageQuery):
    repo: str = ""  # a whole name, or else any part of one
    pool: str | None = None
    cause: Cause | None = None
    status: Status | None = None


class Jobs:
    """Made for one request. What walks the whole queue does so in a thread, on a copy."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._now = services.clock.now()
        self._repos = services.demand.repos.directory.repos
        self._waits = services.scaler.plan.waits
        snapshot = services.scaler.snapshot
        self._catalog = Catalog(services.settings.current, snapshot.hosts)
        self._pools = {runner.name: runner.pool for runner in snapshot.runners}

    @classmethod
    async def settled(cls, services: Services) -> Self:
        await services.settled()
        return cls(services)

    async def unfinished(self, query: JobQuery) -> list[Job]:
        """Queued, then gated, then GitHub's own, then running; the oldest first in each."""
        return await asyncio.to_thread(self._select, self._copy(), query)

    async def waiting(self) -> dict[Cause, Waiting]:
        return await asyncio.to_thread(self._by_cause, self._copy())

    async def queued_by_pool(self) -> Counter[str | None]:
        queued = (job for job in self._copy() if job.status is Status.QUEUED)
        return await asyncio.to_thread(lambda: Counter(map(self.pool_of, queued)))

    def _copy(self) -> list[Job]:
        return list(self._services.demand.work.jobs.values())

    def _select(self, jobs: list[Job], query: JobQuery) -> list[Job]:
        if query.repo:
            repo_ids = self._repos_named(query.repo.casefold())
            jobs = [job for job in jobs if job.repo_id in repo_ids]
        if query.status:
            jobs = [job for job in jobs if job.status is query.status]
        if query.cause:
            jobs = [job for job in jobs if (why := self._why(job)) and why.cause is query.cause]
        if query.pool:
            jobs = [job for job in jobs if self.pool_of(job) == query.pool]
        return sorted(jobs, key=self._rank)

    def _by_cause(self, jobs: list[Job]) -> dict[Cause, Waiting]:
        found: dict[Cause, Waiting] = {}
        for job in jobs:
            if why := self._why(job):
                group = found.get(why.cause) or Waiting(0, job.queued_at, why)
                group.jobs += 1
                if job.queued_at < group.since:
                    group.since, group.why = job.queued_at, why
                found[why.cause] = group
        return {cause: found[cause] for cause in Cause if cause in found}

    async def get(self, job_id: int) -> JobView:
        if job := await self._services.demand.work.job(job_id):
            return self.view(job)
        raise web.HTTPNotFound(text=f"Stablehand has not seen job {job_id}.")

    async def find(self, text: str) -> list[JobView]:
        """The job or the jobs of the run that an id or a pasted address names."""
        job_id, run_id = ids_in(text)
        demand = self._services.demand
        if job_id is not None and (job := await demand.work.job(job_id)):
            return [self.view(job)]
        ids = [] if run_id is None else await job_ids_of_run(self._services.database, run_id)
        if jobs := [job for id in ids if (job := await demand.work.job(id))]:
            return [self.view(job) for job in sorted(jobs, key=self._rank)]
        what = f"run {run_id}" if job_id is None else f"job {job_id}"
        raise web.HTTPNotFound(
            text=f"Stablehand has not seen {what}. Check that the App is installed on its repo; "
            "a job behind `needs:` appears only once it is released."
        )

    def view(self, job: Job) -> JobView:
        why, repo = self._why(job), self._repos.get(job.repo_id)
        site = self._services.settings.current.github.url
        return JobView(
            id=job.id,
            repo=repo.name if repo else f"repo {job.repo_id}",
            name=job.name,
            workflow=job.workflow,
            branch=job.branch,
            run_id=job.run_id,
            labels=job.labels,
            status=job.status,
            conclusion=job.conclusion,
            pool=self.pool_of(job),
            cause=why.cause if why else None,
            detail=describe(why.reason) if why else None,
            next_step=next_step(why.reason) if why else None,
            queued_at=job.queued_at,
            started_at=job.started_at,
            completed_at=job.completed_at,
            waited_s=max(0, (job.started_at or job.completed_at or self._now) - job.queued_at),
            runner=job.runner_name,
            found_by=job.found_by,
            url=f"{site}/{quote(repo.name)}/actions/runs/{job.run_id}/job/{job.id}"
            if repo
            else None,
        )

    def _why(self, job: Job) -> Wait | None:
        return self._waits.get(job.id, _UNPLANNED) if job.status in UNSTARTED else None

    def pool_of(self, job: Job) -> str | None:
        if why := self._why(job):
            return why.pool
        if job.runner_name in self._pools:
            return self._pools[job.runner_name]
        repo = self._repos.get(job.repo_id)
        candidates = self._catalog.fitting(job.labels)
        return next((o.name for o in candidates if repo and o.pool.serves(repo.name)), None)

    def _rank(self, job: Job) -> tuple[int, float, int]:
        why = self._why(job)
        if why is None:
            group = 4 if job.status is Status.COMPLETED else 3
        else:
            group = 2 if why.cause is Cause.GITHUB_HOSTED else job.status is not Status.QUEUED
        return group, job.queued_at, job.id

    def _repos_named(self, text: str) -> set[int]:
        names = {id: repo.name.casefold() for id, repo in self._repos.items()}
        whole = {id for id, name in names.items() if name == text}
        return whole or {id for id, name in names.items() if text in name}


def ids_in(text: str) -> tuple[int | None, int | None]:
    """The job id and the run id that `text` may stand for."""
    if bare := re.fullmatch(rf"#?({ID})", text.strip()):
        return int(bare[1]), int(bare[1])
    if job := _JOB_URL.search(text):
        return int(job[1]), None
    if run := _RUN_URL.search(text):
        return None, int(run[1])
    raise web.HTTPBadRequest(text="Give a job's id, or the address of a job or a run on GitHub.")
