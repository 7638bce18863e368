"""Describes jobs, each with the latest plan's reason for its wait."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

from aiohttp import web

from app.model.downloads import Downloaded
from app.model.job import Feed, Job, Status
from app.model.labels import Labels
from app.model.size import SizeSource
from app.planner.result import Cause, Estimate
from app.planner.routing.matching import Catalog
from app.status.links import job_url
from app.status.outcomes import misfortune
from app.status.queue import JobCounts, Standing
from app.status.wording import describe, next_step
from app.store.usage import JobUsage, UsageStore
from app.web.paging import PageQuery
from app.web.services import Services

_LISTED_LATER = {Cause.GATED: 1, Cause.GITHUB_HOSTED: 2}


@dataclass(frozen=True)
class SizeView:
    cpus: float | None
    memory_bytes: int | None
    source: SizeSource


@dataclass(frozen=True)
class UsageView:
    cpu_s: float | None
    peak_memory_bytes: int | None


@dataclass(frozen=True)
class JobView:
    id: int
    repo: str
    name: str
    workflow: str | None
    branch: str | None
    run_id: int
    labels: Labels
    status: Status  # This is the status that GitHub reports.
    standing: Standing  # Unlike `status`, this allows for job hooks and dead runners.
    conclusion: str | None
    pool: str | None
    cause: Cause | None  # This is None for a job that does not wait.
    detail: str | None  # This explains the cause, or what went wrong on the job's runner.
    next_step: str | None
    ended_by: str | None  # If the host or the daemon ended the job, this says why.
    position: int | None
    eta_s: float | None
    eta_range_s: tuple[float, float] | None
    size: SizeView | None
    usage: UsageView | None
    downloads: Downloaded | None
    queued_at: float
    started_at: float | None
    completed_at: float | None
    waited_s: float  # This includes the time for which a job hook held the job.
    held_s: float
    runner: str | None
    host: str | None  # This is None unless Stablehand knows the runner.
    found_by: Feed
    url: str | None


class JobQuery(PageQuery):
    repo: str = ""  # This matches a repo's whole name, or failing that any part of a name.
    pool: str | None = None
    cause: Cause | None = None
    status: Status | None = None
    standing: Literal["waiting", "running", "lost"] | None = None


class Jobs:
    """Describes jobs for one request. Work on the whole queue runs in a thread, on a copy."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._now = services.clock.now()
        self._directory = services.demand.repos.directory
        self._states = services.monitor.job_states()
        snapshot = services.scaler.snapshot
        self._catalog = Catalog(services.settings.current, snapshot.hosts)
        self._runners = {runner.name: runner for runner in snapshot.runners}

    @classmethod
    async def settled(cls, services: Services) -> Self:
        await services.settled()
        return cls(services)

    async def unfinished(self, query: JobQuery) -> list[Job]:
        """List waiting jobs, then gated, GitHub-hosted and running ones, each oldest first."""
        jobs = self._copy()
        return await asyncio.to_thread(lambda: sorted(self._select(jobs, query), key=self.rank))

    async def tally(self, repo: str = "", pool: str | None = None) -> JobCounts:
        jobs, query = self._copy(), JobQuery(repo=repo, pool=pool)
        return await asyncio.to_thread(lambda: self._states.tally(self._select(jobs, query)))

    async def queued_by_pool(self) -> Counter[str | None]:
        queued = (job for job in self._copy() if job.status is Status.QUEUED)
        return await asyncio.to_thread(lambda: Counter(map(self.pool_of, queued)))

    async def get(self, job_id: int) -> JobView:
        if job := await self._services.demand.work.job(job_id):
            return await self.detailed(job)
        raise web.HTTPNotFound(text=f"Stablehand has not seen job {job_id}.")

    async def views(self, jobs: list[Job]) -> list[JobView]:
        return [await self.detailed(job) for job in jobs]

    async def detailed(self, job: Job) -> JobView:
        """Return the job's view, with its stored usage, hold, death and downloads."""
        if job.started_at is None or self._states.wait_of(job):
            return self.view(job)
        usage = await self._services.advisor.usage.of(job.id)
        store = UsageStore(self._services.database)
        death = await store.death(job.id, job.runner_name)
        downloads = await self._services.advisor.usage.downloads.of(job.id)
        return self.view(job, usage, await store.held_s(job.id), death, downloads)

    def view(
        self,
        job: Job,
        usage: JobUsage | None = None,
        held_s: float = 0.0,
        death: str | None = None,
        downloads: Downloaded | None = None,
    ) -> JobView:
        scaler, repo = self._services.scaler, self._directory.repos.get(job.repo_id)
        why, runner = self._states.wait_of(job), self._runners.get(job.runner_name or "")
        hold = self._states.holds.get(job.id) if why else None
        held_s = max(0, self._now - hold.since) if hold else held_s
        waited = (job.started_at or job.completed_at or self._now) - job.queued_at
        seen = self._states.death_of(job)
        death = seen.sentence if seen else death
        befell = None if why else misfortune(job.conclusion, death, usage)
        detail, step = befell[:2] if befell else (None, None)
        if why:
            detail, step = describe(why.reason), next_step(why.reason)
        estimates = self._services.estimator.by_job
        estimate = Estimate(hold.position) if hold else why and estimates.get(job.id)
        times = (estimate.starts_at, estimate.earliest, estimate.latest) if estimate else ()
        eta = [max(0.0, at - self._now) for at in times if at is not None]
        size = scaler.plan.sizes.get(job.id)
        measured = usage and (usage.cpu_s, usage.peak_memory_bytes) != (None, None)
        return JobView(
            id=job.id,
            repo=repo.name if repo else f"repo {job.repo_id}",
            name=job.name,
            workflow=job.workflow,
            branch=job.branch,
            run_id=job.run_id,
            labels=job.labels,
            status=job.status,
            standing=self._states.standing_of(job),
            conclusion=job.conclusion,
            pool=usage.pool if usage else self.pool_of(job),
            cause=why.cause if why else None,
            detail=detail,
            next_step=step,
            ended_by=befell.detail if befell and befell.ended_the_job else None,
            position=estimate.position if estimate else None,
            eta_s=eta[0] if eta else None,
            eta_range_s=(min(eta), max(eta)) if eta else None,
            size=size and SizeView(size.cpus or None, size.memory_bytes or None, size.source),
            usage=UsageView(usage.cpu_s, usage.peak_memory_bytes) if usage and measured else None,
            downloads=downloads,
            queued_at=job.queued_at,
            started_at=job.started_at,
            completed_at=job.completed_at,
            waited_s=max(0, waited) + held_s,
            held_s=held_s,
            runner=job.runner_name,
            host=usage.host if usage else runner.host if runner else None,
            found_by=job.found_by,
            url=job_url(self._services.settings.current, self._directory, job),
        )

    def pool_of(self, job: Job) -> str | None:
        if job.runner_name in self._runners and job.started_at:
            return self._runners[job.runner_name].pool
        if why := self._states.wait_of(job):
            return why.pool
        repo = self._directory.repos.get(job.repo_id)
        candidates = self._catalog.fitting(job.labels)
        return next((o.name for o in candidates if repo and o.pool.serves(repo.name)), None)

    def rank(self, job: Job) -> tuple[int, float, int]:
        why = self._states.wait_of(job)
        if why is None:
            group = 4 if job.status is Status.COMPLETED else 3
        else:
            group = _LISTED_LATER.get(why.cause, 0)
        return group, job.queued_at, job.id

    def _copy(self) -> list[Job]:
        return list(self._services.demand.work.jobs.values())

    def _select(self, jobs: list[Job], query: JobQuery) -> list[Job]:
        states, repo_ids = self._states, self._repos_named(query.repo.casefold())
        filters: list[tuple[object, Callable[[Job], object]]] = [
            (query.repo, lambda job: job.repo_id in repo_ids),
            (query.status, lambda job: job.status is query.status),
            (query.standing, lambda job: states.standing_of(job) == query.standing),
            (query.cause, lambda job: (why := states.wait_of(job)) and why.cause is query.cause),
            (query.pool, lambda job: self.pool_of(job) == query.pool),
        ]
        for given, keeps in filters:
            jobs = list(filter(keeps, jobs)) if given else jobs
        return jobs

    def _repos_named(self, text: str) -> set[int]:
        names = {id: repo.name.casefold() for id, repo in self._directory.repos.items() if text}
        whole = {id for id, name in names.items() if name == text}
        return whole or {id for id, name in names.items() if text in name}
