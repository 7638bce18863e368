"""Keeps the unfinished jobs and their runs, in the database and in memory.

Observations that arrive together share a transaction. Memory changes only after the commit.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping

from app.clock import Clock, Signal
from app.demand.mirror import Batch, Mirror, began_at
from app.model.job import Feed, Job, Run, StatusChange
from app.model.merge import Observation, Presumed, presume
from app.store import jobs as rows
from app.store.database import Database


class OpenWork:
    def __init__(self, database: Database, clock: Clock, changed: Signal) -> None:
        self._database = database
        self._clock = clock
        self._changed = changed
        self._opened_at = clock.now()
        self._mirror = Mirror()
        self._waiting: list[tuple[Observation, asyncio.Future[None]]] = []
        self._committer: asyncio.Task[None] | None = None
        self._listeners: list[Callable[[Batch], None]] = []
        self.jobs: Mapping[int, Job] = self._mirror.jobs
        self.runs: Mapping[int, Run] = self._mirror.runs
        self.by_repo: Mapping[int, Mapping[int, set[int]]] = self._mirror.by_repo
        # This maps a repo's id to when it last had a job, as of the daemon's start.
        self.last_queued: Mapping[int, float] = {}

    async def load(self) -> None:
        self.last_queued = await rows.last_queued(self._database)
        self._mirror.stored_up_to = await rows.highest_job_id(self._database)
        for record in await rows.open_jobs(self._database):
            self._mirror.put(record)
        self._mirror.runs.update((run.id, run) for run in await rows.open_runs(self._database))

    async def job(self, job_id: int) -> Job | None:
        record = await self._record(job_id)
        return record.job if record else None

    async def timeline(self, job_id: int) -> tuple[StatusChange, ...]:
        record = await self._record(job_id)
        return record.timeline if record else ()

    def run(self, run_id: int) -> Run | None:
        """Return the run if it has open jobs or was seen recently."""
        return self._mirror.run(run_id)[0]

    def known_since(self, job: Job) -> float:
        """Return when we learned the present status of an open job."""
        timeline = self._mirror.records[job.id].timeline
        return timeline[-1].at if timeline else self._opened_at

    def jobs_of(self, repo_id: int, run_id: int) -> list[Job]:
        """Return the open jobs of one run."""
        return [self.jobs[job_id] for job_id in self._mirror.job_ids(repo_id, run_id)]

    def running_on(self, runner_name: str) -> list[Job]:
        """Return the jobs in progress under a runner's name, latest first.

        There can be several, because hand-registered runners often share a name.
        """
        jobs = (self.jobs[job_id] for job_id in self._mirror.by_runner.get(runner_name, ()))
        return sorted(jobs, key=began_at, reverse=True)

    def last_finished_on(self, runner_name: str) -> Job | None:
        """Return the last job that the runner finished, if that was recent."""
        return self._mirror.finished_on.get(runner_name)

    def on_commit(self, listener: Callable[[Batch], None]) -> None:
        self._listeners.append(listener)

    async def prune(self, before: float, limit: int) -> int:
        return await rows.prune(self._database, before, limit)

    async def observe(self, observation: Observation) -> None:
        """Merge what a feed saw, and return once it is on disk."""
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((observation, done))
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_waiting(), name="demand commit")
        await done

    async def give_up(self, jobs: Iterable[Job], why: Presumed, read_at: float) -> None:
        """Close jobs whose end GitHub never reported, unless they changed after `read_at`."""
        if closed := [presume(job, why, self._clock.now()) for job in jobs]:
            await self.observe(Observation(Feed.POLL, closed, read_at=read_at))

    async def _record(self, job_id: int) -> rows.JobRecord | None:
        if record := self._mirror.records.get(job_id):
            return record
        return (await rows.jobs_by_id(self._database, [job_id])).get(job_id)

    async def _commit_waiting(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            failure = None
            try:
                await self._commit([observation for observation, _ in waiting])
            except Exception as error:  # Every caller of `observe` gets the error instead.
                failure = error
            for _, done in waiting:
                if failure and not done.cancelled():
                    done.set_exception(failure)
                elif not done.cancelled():
                    done.set_result(None)

    async def _commit(self, observations: list[Observation]) -> None:
        seen = {job.id for observation in observations for job in observation.jobs}
        unknown = list(filter(self._mirror.may_be_stored, seen))
        finished = await rows.jobs_by_id(self._database, unknown) if unknown else {}
        batch = Batch(self._mirror, finished, self._clock.now(), self._clock.monotonic())
        for observation in observations:
            batch.add(observation)
        saved, closed = batch.run_changes()
        if changed := bool(batch.records or batch.steps or saved or closed):
            await rows.save_work(self._database, batch.records.values(), batch.steps, saved, closed)
        batch.publish(saved, closed)
        for listener in self._listeners:
            listener(batch)
        if changed:
            self._changed.send()
