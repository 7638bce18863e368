"""Polls one repo: first its queued runs, then its runs in progress, and then their jobs.

A run or job that is missing from a listing is not closed, but is read by its id.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

from app.github.errors import GitHubError, NotFound, Unavailable
from app.github.pages import Page
from app.github.reader import SEARCH_CAP, ListedRun, RepoReader
from app.model.directory import Certainty
from app.model.job import Feed, Job, Run, Status
from app.model.merge import Observation
from poller.context import PollerContext
from poller.rechecks import Rechecks
from poller.rotation import JOB_PAGES, Rotation, Visit

LISTINGS = (Status.QUEUED, Status.IN_PROGRESS)
RARE_LISTINGS = (Status.WAITING, Status.PENDING)  # Runs in these states can hold a queued job too.
_UNSUPPORTED = (400, 404, 422)
# A run is new for this many seconds, and this many new runs are read at once outside the rotation.
_NEW_FOR, _NEW_RUNS = 900.0, 10


class Depth(Enum):
    # A brief poll reads the newest runs, and reads the usual listings only if one of those runs is
    # unfinished.
    BRIEF = auto()
    USUAL = auto()
    THOROUGH = auto()


class Walk:
    def __init__(self, context: PollerContext, rechecks: Rechecks, reader: RepoReader) -> None:
        self._context = context
        self._demand = context.demand
        self._rechecks = rechecks
        self._reader = reader
        self._repo_id = reader.repo.id
        self._listed: dict[int, ListedRun] = {}
        self._failed: list[Run] = []  # These runs failed lately, before any feed saw them.
        self._incomplete = False
        self.visits = 0

    async def poll(self, rotation: Rotation, depth: Depth) -> Certainty:
        """Poll the repo. If a read fails, make what progress is possible and then raise."""
        began = self._context.clock.monotonic()
        known = set(self._demand.work.by_repo.get(self._repo_id, ()))
        await self._list(depth)
        await self._note_listed(began)
        runs: dict[int, Run | None] = dict.fromkeys(known)
        runs |= {id: each.run for id, each in self._listed.items()}
        visits, capped = rotation.choose(runs, began, depth is Depth.THOROUGH)
        self.visits = len(visits)
        await self._visit_all(visits + self._failed_visits())
        return Certainty.AT_LEAST if capped or self._incomplete else Certainty.COMPLETE

    async def new_runs(self) -> bool:
        """Read only the jobs of runs that have just appeared, and say whether they had any."""
        began = self._context.clock.monotonic()
        self._add(await self._reader.newest_runs())
        await self._note_listed(began)
        known = self._demand.work.by_repo.get(self._repo_id, {})
        new = [e.run for id, e in self._listed.items() if id not in known and self._is_new(e.run)]
        visits = [Visit(run.id, run) for run in new[:_NEW_RUNS]]
        await self._visit_all(visits + self._failed_visits())
        return any(map(self._has_work, visits))

    async def new_jobs(self, run: Run) -> bool:
        """Read only the jobs of one run, and say whether it has any that we did not know."""
        known = self._demand.work.jobs_of(self._repo_id, run.id)
        read_at = self._context.clock.monotonic()
        jobs = await self._jobs(run, Visit(run.id, run))
        await self._demand.work.observe(Observation(Feed.POLL, jobs, read_at=read_at))
        now_open = {job.id for job in self._demand.work.jobs_of(self._repo_id, run.id)}
        return bool(now_open - {job.id for job in known})

    def _is_new(self, run: Run) -> bool:
        return self._context.github_now - run.updated_at < _NEW_FOR

    def _failed_visits(self) -> list[Visit]:
        """Return visits to newly failed runs, which may never have been listed as unfinished."""
        return [Visit(run.id, run) for run in self._failed[:_NEW_RUNS]]

    async def _list(self, depth: Depth) -> None:
        has_workflows = self._reader.repo.has_workflows
        if depth is Depth.BRIEF or not has_workflows:
            self._add(await self._reader.newest_runs())
            if not (self._listed and has_workflows):
                return
        for status in LISTINGS:
            await self._list_status(status)
        if depth is Depth.THOROUGH:
            for status in RARE_LISTINGS:
                with self._optional():
                    await self._list_status(status)
            with self._optional():
                self._add(await self._reader.newest_runs())

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """Ignore the failure of a rare listing, so that the usual listings' jobs are still seen."""
        try:
            yield
        except Unavailable:
            self._incomplete = True
        except GitHubError as error:
            if error.status not in _UNSUPPORTED:
                raise

    async def _list_status(self, status: Status) -> None:
        page = await self._reader.runs(status)
        count = self._add(page)
        while page.next_query and page.items and count < SEARCH_CAP:
            page = await self._reader.runs(status, page.next_query)
            count += self._add(page)
        self._incomplete |= count >= SEARCH_CAP

    def _add(self, page: Page[ListedRun]) -> int:
        self._incomplete |= page.skipped > 0
        for each in page.items:
            if each.repo.id != self._repo_id:  # Another repo has taken this repo's old name.
                self._demand.requests.directory(self._reader.repo.installation_id)
                raise GitHubError(f"{self._reader.repo.name} now names another repo.")
            if each.run.status is not Status.COMPLETED:
                self._listed[each.run.id] = each
            elif (
                each.conclusion == "failure"
                and self._is_new(each.run)
                and self._demand.work.run(each.run.id) is None
            ):
                self._failed.append(each.run)
        return len(page.items) + page.skipped

    async def _note_listed(self, read_at: float) -> None:
        """Record the listed runs of jobs known from webhooks, even if this poll skips the runs."""
        if self._listed:
            await self._demand.repos.mention(next(iter(self._listed.values())).repo)
        open_runs = self._demand.work.by_repo.get(self._repo_id, {})
        unknown = (
            id for id in self._listed if id in open_runs and id not in self._demand.work.runs
        )
        if runs := [self._listed[id].run for id in unknown]:
            await self._demand.work.observe(Observation(Feed.POLL, runs=runs, read_at=read_at))

    async def _visit_all(self, visits: list[Visit]) -> None:
        failures: list[GitHubError] = []
        for visit in visits:
            try:
                await self._visit(visit)
            except GitHubError as error:
                failures.append(error)
                if error.retry_in or len(failures) == 3:
                    raise
            finally:
                visit.done(self._context.clock.monotonic(), self._has_work(visit))
        if failures:
            raise failures[0]

    async def _visit(self, visit: Visit) -> None:
        expected = self._demand.work.jobs_of(self._repo_id, visit.run_id)
        if visit.listed is None and not expected:
            return
        read_at, whole = self._context.clock.monotonic(), visit.resume is None
        try:
            run = visit.listed or (await self._reader.run(visit.run_id)).run
            jobs = await self._jobs(run, visit)
        except NotFound:
            await self._rechecks.give_up(
                self._demand.work.jobs_of(self._repo_id, visit.run_id), read_at
            )
            return
        # The jobs of a finished run would be closed with it before their later pages were read.
        runs = [] if visit.resume and run.status is Status.COMPLETED else [run]
        await self._demand.work.observe(
            Observation(Feed.POLL, jobs, runs, read_at, visit.listed is None)
        )
        if whole and visit.resume is None:
            for job_id in {job.id for job in expected} - {job.id for job in jobs}:
                if job_id in self._demand.work.jobs:
                    self._rechecks.job(job_id, self._repo_id)

    async def _jobs(self, run: Run, visit: Visit) -> list[Job]:
        jobs: list[Job] = []
        resume = visit.resume
        for _ in range(JOB_PAGES):
            page = await self._reader.jobs(run, resume)
            jobs += page.items
            self._incomplete |= page.skipped > 0
            if (resume := page.next_query) is None:
                break
        self._incomplete |= bool(visit.resume or resume)
        visit.resume = resume
        return jobs

    def _has_work(self, visit: Visit) -> bool:
        """Tell whether a run is worth reading again soon.

        In a listed run any open job counts, since its end may release a job of ours. In an unlisted
        run only a job that we could serve counts.
        """
        jobs = self._demand.work.jobs_of(self._repo_id, visit.run_id)
        if visit.listed or visit.resume:
            return bool(jobs or visit.resume)
        return any(map(self._context.interest.could_serve, jobs))
