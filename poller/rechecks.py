"""Reads by id the runs that a launch waits for, and whatever the two feeds disagree about."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from cachetools import LRUCache

from app.demand.mirror import Batch
from app.github.budget import Priority
from app.github.errors import MissingPermission, NotFound
from app.github.reader import RepoReader
from app.model.job import Feed, Job, Status
from app.model.merge import REST_LAG, UNSTARTED, Observation, Presumed, has_ended
from poller.context import PollerContext
from poller.reads import Read

# A job counts as gone once GitHub has answered 404 for this long. The API lags, and has brief
# faults.
_GONE_AFTER, _RUNNING_GONE_AFTER = 60.0, 900.0


class Rechecks:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._demand = context.demand
        self._clock = context.clock
        self._missing_since = LRUCache[int, float](50_000)  # The keys are job ids.
        self._demand.work.on_commit(self._note_seen)

    def unblock(self, job: Job) -> None:
        """Read the run of a queued job at once, if a launch waits for it."""
        key = ("run", job.run_id)
        if key not in self._context.reads and self._context.interest.needs_run(job):
            self._plan(key, job.repo_id, Priority.UNBLOCK, partial(self._read_run, job.run_id))

    def job(self, job_id: int, repo_id: int) -> None:
        job = self._demand.work.jobs.get(job_id)
        matters = job is None or not job.labels or self._context.interest.could_serve(job)
        priority = Priority.RECHECK if matters else Priority.IDLE
        self._plan(("job", job_id), repo_id, priority, partial(self._read_job, job_id, priority))

    def run(self, run_id: int, repo_id: int) -> None:
        read = partial(self._read_run_and_jobs, run_id)
        self._plan(("jobs of run", run_id), repo_id, Priority.RECHECK, read)

    async def give_up(self, jobs: Iterable[Job], read_at: float) -> bool:
        """Close the jobs for which GitHub has answered 404 for long enough.

        Return whether all of `jobs` were closed.
        """
        jobs = list(jobs)
        gone = [
            job
            for job in jobs
            if read_at - self._missing_since.setdefault(job.id, read_at)
            >= (_RUNNING_GONE_AFTER if job.status is Status.IN_PROGRESS else _GONE_AFTER)
        ]
        await self._demand.work.give_up(gone, Presumed.UNREACHABLE, read_at)
        return len(gone) == len(jobs)

    def _note_seen(self, batch: Batch) -> None:
        for observation in batch.observations if self._missing_since else ():
            for job in observation.jobs:
                self._missing_since.pop(job.id, None)

    def _plan(
        self,
        key: tuple[str, int],
        repo_id: int,
        priority: Priority,
        read: Callable[[RepoReader], Awaitable[None]],
        delay: float = 0.0,
    ) -> None:
        async def work() -> None:
            if reader := self._context.reader(repo_id, min(priority, Priority.ACTIVE)):
                try:
                    await read(reader)
                except MissingPermission:
                    return  # The repo's coverage reports this, and its polls go on trying.

        if repo := self._context.repo(repo_id):
            subject = f"{key[0]} {key[1]} of {repo.name}"
            planned = Read(key, repo.installation_id, priority, work, subject=subject)
            self._context.reads.plan(planned, delay)

    async def _read_run(self, run_id: int, reader: RepoReader) -> None:
        jobs = partial(self._demand.work.jobs_of, reader.repo.id, run_id)
        if run_id in self._demand.work.runs or not jobs():
            return
        read_at = self._clock.monotonic()
        try:
            listed = await reader.run(run_id)
        except NotFound:
            if await self.give_up(jobs(), read_at):
                return
            raise
        await self._demand.repos.mention(listed.repo)
        ends_jobs = any(has_ended(listed.run, job) for job in jobs())
        await self._demand.work.observe(
            Observation(Feed.POLL, (), [listed.run], read_at, proven=True)
        )
        if ends_jobs:
            self.run(run_id, reader.repo.id)

    async def _read_run_and_jobs(self, run_id: int, reader: RepoReader) -> None:
        read_at = self._clock.monotonic()
        try:
            run = (await reader.run(run_id)).run
            page = await reader.jobs(run)
            jobs = list(page.items)
            while page.next_query:
                page = await reader.jobs(run, page.next_query)
                jobs += page.items
        except NotFound:
            return
        await self._demand.work.observe(Observation(Feed.POLL, jobs, [run], read_at, proven=True))

    async def _read_job(
        self, job_id: int, priority: Priority, reader: RepoReader, again: bool = True
    ) -> None:
        read_at = self._clock.monotonic()
        try:
            job = await reader.job(job_id)
        except NotFound:
            stored = self._demand.work.jobs.get(job_id)
            if stored is None or await self.give_up([stored], read_at):
                return
            raise
        await self._demand.work.observe(Observation(Feed.POLL, [job], read_at=read_at))
        if again and job.status in UNSTARTED:  # The API may not have caught up with the webhook.
            read = partial(self._read_job, job_id, priority, again=False)
            self._plan(("job again", job_id), reader.repo.id, priority, read, REST_LAG / 2)
