"""Makes a few cheap reads after a hint that a job is coming: a push, a cron time or a job's end.

A hint only finds a job sooner. If a follow-up fails or finds nothing, the sweep finds the job.
"""

import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from app.github.budget import Priority
from app.github.errors import GitHubError
from app.github.reader import RepoReader
from app.model.job import Status
from poller.context import PollerContext
from poller.reads import Read
from poller.rechecks import Rechecks
from poller.walk import Walk

# Reads are made this many seconds after the hint. GitHub often starts a schedule minutes late.
_AFTER_PUSH = (1, 2, 3, 4, 5.5, 7, 10, 15, 22, 30)
_AFTER_JOB = (0.6, 1.2, 2, 3, 5, 8)
_AFTER_CRON = (*range(5, 30, 5), *range(30, 120, 10), *range(120, 900, 20))
# After a new run is found, one more read is made, because a push often starts several runs.
_FOR_OTHER_WORKFLOWS = (3,)
_LIKELY_RUNS = 3


@dataclass(frozen=True, slots=True)
class _Series:
    key: Hashable
    repo_id: int
    priority: Priority
    # `read` returns True once there is nothing more to wait for.
    read: Callable[[RepoReader], Awaitable[bool]]
    offsets: Sequence[float]
    afterwards: Sequence[float] = ()


class FollowUps:
    def __init__(self, context: PollerContext, rechecks: Rechecks) -> None:
        self._context = context
        self._rechecks = rechecks
        self._work = context.demand.work
        self._clock = context.clock
        self._hinted_at: dict[Hashable, float] = {}

    def pushed(self, repo_id: int) -> None:
        key, read = ("after a push", repo_id), self._new_runs
        self._start(_Series(key, repo_id, Priority.HINT, read, _AFTER_PUSH, _FOR_OTHER_WORKFLOWS))

    def scheduled(self, repo_id: int) -> None:
        """Look for the run that one of the repo's cron lines is due to start.

        The priority is low, since nobody is watching and many repos share the same minute.
        """
        key = ("after a cron time", repo_id)
        self._start(_Series(key, repo_id, Priority.IDLE, self._new_runs, _AFTER_CRON))

    def job_finished(self, repo_id: int, run_id: int | None) -> None:
        """Look for jobs that a finished job has released.

        Without a run's id the oldest runs are read, since GitHub hands out the oldest job first.
        """
        likely = [run_id] if run_id else sorted(self._work.by_repo.get(repo_id, ()))[:_LIKELY_RUNS]
        for id in likely:
            read = partial(self._new_jobs, id)
            self._start(_Series(("after a job", id), repo_id, Priority.HINT, read, _AFTER_JOB))

    def _start(self, series: _Series) -> None:
        if self._context.follows_hints and series.repo_id in self._context.interest.repo_ids:
            self._hinted_at[series.key] = self._clock.monotonic()
            self._plan(series, 0)

    def _plan(self, series: _Series, delay: float) -> None:
        if repo := self._context.repo(series.repo_id):
            work, subject = partial(self._step, series), f"new jobs of {repo.name}"
            read = Read(series.key, repo.installation_id, series.priority, work, subject=subject)
            self._context.reads.plan(read, delay)

    async def _step(self, series: _Series) -> None:
        hinted_at = self._hinted_at.pop(series.key, -math.inf)
        if (reader := self._context.reader(series.repo_id, series.priority)) is None:
            return
        try:
            found = await series.read(reader)
        except GitHubError:
            return
        now = self._clock.monotonic()
        if series.key in self._hinted_at:  # A newer hint has begun the series again.
            return
        if found:
            series, hinted_at = replace(series, offsets=series.afterwards, afterwards=()), now
        if due := next((hinted_at + at for at in series.offsets if hinted_at + at > now), None):
            self._hinted_at[series.key] = hinted_at
            self._plan(series, due - now)

    async def _new_runs(self, reader: RepoReader) -> bool:
        return await Walk(self._context, self._rechecks, reader).new_runs()

    async def _new_jobs(self, run_id: int, reader: RepoReader) -> bool:
        run = self._work.run(run_id) or (await reader.run(run_id)).run
        if await Walk(self._context, self._rechecks, reader).new_jobs(run):
            return True
        if self._work.jobs_of(run.repo_id, run_id):
            return False
        return (await reader.run(run_id)).run.status is Status.COMPLETED
