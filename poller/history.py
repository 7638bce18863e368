"""Fetches each repo's finished jobs, newest first, in steps that a restart resumes.

Each step searches anew from the oldest run so far, so GitHub's cap on results is never reached.
Once the history is complete, later steps fetch the runs that fell between two polls or into a
downtime.
"""

from contextlib import suppress
from functools import partial

from app.github.budget import Priority
from app.github.errors import NotFound
from app.github.reader import SEARCH_CAP, RepoReader
from app.model.health import HistoryProgress
from app.model.job import Feed, Run, Status
from app.model.merge import Observation
from app.store.backfill import Span
from poller.context import PollerContext
from poller.reads import Read

_LONGEST_RETRY = 3600.0
_SETTLED = 1800  # By this age, in seconds, a run has finished or a poll has seen it.
# Missed runs are fetched every half hour, or less often if that would exceed 180 repos an hour.
_CATCH_UP_EVERY, _SECONDS_PER_REPO = 1800, 20


class History:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._backfills = context.demand.backfills

    def plan(self, repo_id: int) -> None:
        if self._is_wanted(repo_id) and (repo := self._context.repo(repo_id)):
            key, work = ("history of repo", repo_id), partial(self._step, repo_id)
            subject = f"the history of {repo.name}"
            read = Read(key, repo.installation_id, Priority.HISTORY, work, _LONGEST_RETRY, subject)
            self._context.reads.plan(read, self._due_in(repo_id))

    def progress(self) -> HistoryProgress:
        repo_ids, wanted = self._context.interest.repo_ids, self._wanted
        if not repo_ids or not wanted:
            return HistoryProgress()
        fractions = [min(1, self._fetched(repo_id) / wanted) for repo_id in repo_ids]
        return HistoryProgress(len(fractions), fractions.count(1), sum(fractions) / len(fractions))

    @property
    def _wanted(self) -> int:
        history = self._context.live.current.history
        return int(min(history.backfill, history.retention))

    @property
    def _now(self) -> int:
        return int(self._context.github_now)

    def _is_wanted(self, repo_id: int) -> bool:
        return self._wanted > 0 and repo_id in self._context.interest.repo_ids

    def _fetched(self, repo_id: int) -> float:
        oldest, newest = self._backfills.spans.get(repo_id, (0, 0))
        return newest - oldest

    def _due_in(self, repo_id: int) -> float:
        if self._fetched(repo_id) < self._wanted:
            return 0
        every = max(_CATCH_UP_EVERY, _SECONDS_PER_REPO * len(self._context.interest.repo_ids))
        return max(0, self._backfills.spans[repo_id].newest + _SETTLED + every - self._now)

    async def _step(self, repo_id: int) -> None:
        reader = self._context.reader(repo_id, Priority.HISTORY)
        if reader is None or not self._is_wanted(repo_id):
            return
        span = self._backfills.spans.get(repo_id, Span(self._now, self._now))
        if self._fetched(repo_id) < self._wanted:
            oldest = await self._fetch(reader, span.newest - self._wanted, span.oldest)
            await self._backfills.save_span(repo_id, Span(oldest, span.newest))
        elif not self._due_in(repo_id):
            await self._backfills.save_span(repo_id, await self._catch_up(reader, span))
        self.plan(repo_id)

    async def _catch_up(self, reader: RepoReader, span: Span) -> Span:
        until = newest = float(self._now - _SETTLED)
        since = max(span.newest, newest - self._wanted)
        while until > since:
            until = await self._fetch(reader, since, until, unseen_only=True)
        return Span(span.oldest if since == span.newest else since, newest)

    async def _fetch(
        self, reader: RepoReader, since: float, until: float, *, unseen_only: bool = False
    ) -> float:
        """Fetch the newest runs between two times, and return how far back the fetch reached."""
        resume, count = None, 0
        while count < SEARCH_CAP:
            page = await reader.finished_runs(since, until, resume)
            runs = [listed.run for listed in page.items]
            for run in await self._backfills.unseen(runs) if unseen_only else runs:
                with suppress(NotFound):  # The run has been deleted meanwhile.
                    await self._fetch_jobs(reader, run)
            resume, count = page.next_query, count + len(page.items)
            if not page.items or (resume is None and count < SEARCH_CAP):
                return since
            if since < (oldest := min(listed.created_at for listed in page.items)) < until:
                return oldest  # That second may hold more runs, so it is read again.
        return until - 1  # One second holds more runs than GitHub will list.

    async def _fetch_jobs(self, reader: RepoReader, run: Run) -> None:
        resume = None
        while True:
            page = await reader.jobs(run, resume, attempts="all")
            finished = [job for job in page.items if job.status is Status.COMPLETED]
            await self._context.demand.work.observe(Observation(Feed.HISTORY, finished))
            if (resume := page.next_query) is None:
                return
