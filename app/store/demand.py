"""The demand store: where both feeds meet, and all that they know of each other.

Observations that arrive together share a transaction. What is in memory is always committed.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Self

from cachetools import FIFOCache

from app.clock import Clock, Signal
from app.model import membership
from app.model.health import Health
from app.model.job import CronLine, Feed, Job, Run, Status, Step
from app.model.merge import UNSTARTED, Doubt, Observation, Presumed, presume
from app.model.roster import Certainty, Coverage, Repo, Roster
from app.store import demand_rows as rows
from app.store.backfill import Backfills
from app.store.database import Database
from app.store.demand_mirror import Batch, Errands, Mirror


class DemandStore:
    def __init__(self, database: Database, clock: Clock, roster: Roster) -> None:
        self._database = database
        self._clock = clock
        self._opened_at = clock.now()
        self._mirror = Mirror()
        self._waiting: list[tuple[Observation, asyncio.Future[None]]] = []
        self._committer: asyncio.Task[None] | None = None
        self._revising = asyncio.Lock()
        self._errands = Errands()
        self._roster_read = False
        self._start_listeners: list[Callable[[Job], None]] = []
        self.jobs: Mapping[int, Job] = self._mirror.jobs
        self.runs: Mapping[int, Run] = self._mirror.runs
        self.open_work: Mapping[int, Mapping[int, set[int]]] = self._mirror.by_repo
        self.roster = roster
        self.coverage: dict[int, Coverage] = {}
        self.health = Health()
        self.unannounced = FIFOCache[int, float](1000)  # when the poller found each such job
        self.backfills = Backfills(database)
        self.changed = Signal()
        self.asked = Signal()  # there are errands

    @classmethod
    async def open(cls, database: Database, clock: Clock) -> Self:
        store = cls(database, clock, await rows.load_roster(database))
        for record in await rows.open_jobs(database):
            store._mirror.put(record)
        store._mirror.runs.update((run.id, run) for run in await rows.open_runs(database))
        await store.backfills.load()
        return store

    @property
    def complete(self) -> bool:
        """Whether the queued jobs here are a total, and not only a floor."""
        certain = (each.certainty is Certainty.COMPLETE for each in self.coverage.values())
        return self._roster_read and all(certain)

    async def job(self, job_id: int) -> Job | None:
        record = await self._record(job_id)
        return record.job if record else None

    async def timeline(self, job_id: int) -> tuple[Step, ...]:
        record = await self._record(job_id)
        return record.timeline if record else ()

    def known_since(self, job: Job) -> float:
        """When we learned the present status of an open job."""
        timeline = self._mirror.records[job.id].timeline
        return timeline[-1].at if timeline else self._opened_at

    def jobs_of(self, repo_id: int, run_id: int) -> list[Job]:
        """The open jobs of one run."""
        return [self.jobs[job_id] for job_id in self._mirror.job_ids(repo_id, run_id)]

    def last_job_of(self, runner_name: str) -> Job | None:
        return self._mirror.by_runner.get(runner_name)

    def on_start(self, listener: Callable[[Job], None]) -> None:
        """Call `listener` once for each live job, when we learn that a runner took it."""
        self._start_listeners.append(listener)

    async def cron_lines(self) -> list[CronLine]:
        return await self.backfills.cron_lines()

    async def prune(self, before: float, limit: int) -> int:
        return await self._database.write(
            "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE completed_at < ? LIMIT ?)",
            [before, limit],
        )

    async def observe(self, observation: Observation) -> None:
        """Merge what a feed saw, and return once it is on disk."""
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((observation, done))
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_waiting(), name="demand commit")
        await done

    async def give_up(self, jobs: Iterable[Job], why: Presumed, read_at: float) -> None:
        """Close jobs without GitHub's word, unless they have changed since `read_at`."""
        if closed := [presume(job, why, self._clock.now()) for job in jobs]:
            await self.observe(Observation(Feed.POLL, closed, read_at=read_at))

    async def revise(self, change: Callable[[Roster], Roster]) -> None:
        """Change the roster. Jobs in repos that it puts out of reach stop being demand."""
        async with self._revising:
            old, new = self.roster, change(self.roster)
            if new == old:
                return
            await rows.save_roster(self._database, old, new)
            self.roster = new
        self.changed.send()
        self.asked.send()
        lost = [
            self.jobs[job_id]
            for repo_id, runs in self.open_work.items()
            if _reaches(old, repo_id) and not _reaches(new, repo_id)
            for job_ids in runs.values()
            for job_id in job_ids
        ]
        await self.give_up(lost, Presumed.UNREACHABLE, self._clock.monotonic())

    async def mention(self, repo: Repo) -> None:
        """Note how a job or a run described its repo, and have any difference confirmed."""
        if not membership.agrees(self.roster, repo):
            await self.revise(lambda roster: membership.mentioned(roster, repo))
            self.request_roster(repo.installation_id or self.roster.repos[repo.id].installation_id)

    def watch(self, repo_ids: Collection[int], roster_read: bool) -> None:
        if self.coverage.keys() != set(repo_ids) or self._roster_read != roster_read:
            self.coverage = {id: self.coverage.get(id, Coverage()) for id in repo_ids}
            self._roster_read = roster_read
            self.changed.send()

    def cover(self, repo_id: int, coverage: Coverage) -> None:
        """Record how a poll went. In a repo without work, a later time alone wakes nobody."""
        if (old := self.coverage.get(repo_id)) is None:
            return
        self.coverage[repo_id] = coverage
        same = (old.certainty, old.problem) == (coverage.certainty, coverage.problem)
        if not same or repo_id in self.open_work:
            self.changed.send()

    def request_poll(self, repo_id: int) -> None:
        self._errands.polls.add(repo_id)
        self.asked.send()

    def request_job(self, job: Job) -> None:
        self._errands.jobs[job.id] = job.repo_id
        self.asked.send()

    def request_run(self, run: Run) -> None:
        self._errands.runs[run.id] = run.repo_id
        self.asked.send()

    def request_roster(self, installation_id: int | None = None) -> None:
        """Have the installations read at once, with the repos of this one, or else of all."""
        self._errands.rosters.add(installation_id)
        self.asked.send()

    def take_errands(self) -> Errands:
        errands, self._errands = self._errands, Errands()
        return errands

    async def _record(self, job_id: int) -> rows.Record | None:
        if record := self._mirror.records.get(job_id):
            return record
        return (await rows.jobs_by_id(self._database, [job_id])).get(job_id)

    async def _commit_waiting(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            failure = None
            try:
                await self._commit([observation for observation, _ in waiting])
            except Exception as error:  # raised in each caller instead
                failure = error
            for _, done in waiting:
                if failure and not done.cancelled():
                    done.set_exception(failure)
                elif not done.cancelled():
                    done.set_result(None)

    async def _commit(self, observations: list[Observation]) -> None:
        seen = {job.id for observation in observations for job in observation.jobs}
        unknown = [id for id in seen if id not in self.jobs and id not in self._mirror.finished]
        finished = await rows.jobs_by_id(self._database, unknown) if unknown else {}
        batch = Batch(self._mirror, finished, self._clock.now(), self._clock.monotonic())
        for observation in observations:
            batch.add(observation)
        saved, closed = batch.run_changes()
        if changed := bool(batch.records or saved or closed):
            await rows.save_work(self._database, batch.records.values(), saved, closed)
        batch.publish(saved, closed)
        self._count_unannounced(observations, batch)
        self._note_errands(batch)
        for job in batch.started:
            for listener in self._start_listeners:
                listener(job)
        if changed:
            self.changed.send()

    def _note_errands(self, batch: Batch) -> None:
        for doubt, job in batch.doubts:
            if doubt is Doubt.JOB:
                self._errands.jobs[job.id] = job.repo_id
            else:
                self._errands.runs[job.run_id] = job.repo_id
        for job, *_ in batch.records.values():
            if job.found_by is not Feed.HISTORY:
                self._errands.stirred.add(job.repo_id)
            if job.status is Status.QUEUED and job.run_id not in self.runs:
                self._errands.runless.add(job.id)
        if batch.doubts or batch.records:
            self.asked.send()

    def _count_unannounced(self, observations: list[Observation], batch: Batch) -> None:
        for job, timeline, _ in batch.records.values():
            is_new = len(timeline) == 1 and job.id not in self.unannounced
            if job.found_by is Feed.POLL and is_new and self._was_listening_for(job):
                self.unannounced[job.id] = self._clock.now()
                self.health.poll_only_jobs += 1
        webhooks = (each for each in observations if each.feed is Feed.WEBHOOK)
        for job in (job for observation in webhooks for job in observation.jobs):
            announces = job.status in UNSTARTED or job.conclusion == "skipped"
            if announces and job.id in self.unannounced:  # its webhook was only slow
                del self.unannounced[job.id]
                self.health.poll_only_jobs -= 1

    def _was_listening_for(self, job: Job) -> bool:
        """What a repo's first poll finds is no sign of a lost webhook."""
        polled_before = job.repo_id in self.coverage and self.coverage[job.repo_id].read_at > 0
        return polled_before and job.queued_at >= self._opened_at


def _reaches(roster: Roster, repo_id: int) -> bool:
    return repo_id in roster.repos and membership.reachable(roster, roster.repos[repo_id])
