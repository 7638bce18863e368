"""Closes jobs whose end no feed will report, because they are too old or their repo is gone."""

from app.github.budget import Priority
from app.model.merge import Presumed, is_stale
from poller.context import PollerContext
from poller.discovery import Discovery
from poller.polls import Polls
from poller.reads import Read

_INTERVAL = 60.0
_UNWATCHED_EVERY = 10  # Repos that no pool serves are polled once in this many sweeps.


class StaleJobs:
    def __init__(self, context: PollerContext, discovery: Discovery, polls: Polls) -> None:
        self._context = context
        self._demand = context.demand
        self._discovery = discovery
        self._polls = polls
        self._sweeps = 0

    def plan(self) -> None:
        self._context.reads.plan(Read("old jobs", None, Priority.IDLE, self._sweep), _INTERVAL)

    async def _sweep(self) -> None:
        await self._expire()
        unwatched = self._demand.work.by_repo.keys() - self._context.interest.repo_ids
        if self._discovery.done:
            await self._close_in({id for id in unwatched if self._context.repo(id) is None})
        self._sweeps += 1
        if self._sweeps % _UNWATCHED_EVERY == 0:
            for repo_id in unwatched:
                self._polls.once(repo_id)
        self.plan()

    async def _expire(self) -> None:
        """Close jobs that are too old by GitHub's clock, since our own clock may jump."""
        demand, clock = self._demand, self._context.clock
        if (skew := self._context.github.clock_skew) is None:
            return
        now = clock.now()
        stale_jobs = [
            job
            for job in demand.work.jobs.values()
            if is_stale(
                job,
                demand.work.runs.get(job.run_id),
                now - demand.work.known_since(job),
                now + skew,
            )
        ]
        await demand.work.give_up(stale_jobs, Presumed.EXPIRED, clock.monotonic())

    async def _close_in(self, repo_ids: set[int]) -> None:
        """Close these repos' jobs, except the newest, whose repo may be about to be discovered."""
        jobs = [job for job in self._demand.work.jobs.values() if job.repo_id in repo_ids]
        unchanged_since = self._context.clock.monotonic() - _INTERVAL / 2
        await self._demand.work.give_up(jobs, Presumed.UNREACHABLE, unchanged_since)
