"""Decides when each repo is polled, and records how far its queue can then be trusted."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from app.github.budget import Priority
from app.github.errors import GitHubError, NotFound
from app.github.reader import RepoReader
from app.model.directory import Certainty, Coverage
from app.model.health import WebhookState
from app.model.merge import GATED
from app.retry import RetryableError
from app.store.errors import StoreError
from poller.context import PollerContext
from poller.projection import Load, Speed, depth_of, project
from poller.pull_requests import PullRequests
from poller.reads import Read
from poller.rechecks import Rechecks
from poller.rotation import Rotation
from poller.walk import Walk

_RECENT = 600.0  # A repo stays active this long after its work last changed.
_QUEUE_LIFETIME = 86400.0  # GitHub ends a job that has been queued for this long.
# Polls of one repo are at least this far apart, however often they are asked for.
_PROMPT_GAP = 1.0
# With more repos than this, a thorough first sweep would use most of an hour's request budget.
_FEW_REPOS = 100


@dataclass(slots=True)
class _State:
    rotation: Rotation = field(default_factory=Rotation)
    polls: int = 0
    visits: int = 0  # The last poll read the jobs of this many runs.
    polled_at: float = -math.inf
    changed_at: float = -math.inf


class Polls:
    def __init__(
        self, context: PollerContext, rechecks: Rechecks, pull_requests: PullRequests
    ) -> None:
        self._context = context
        self._demand = context.demand
        self._clock = context.clock
        self._rechecks = rechecks
        self._pull_requests = pull_requests
        self._watched: dict[int, _State] = {}

    def watch(self) -> None:
        """Update which repos are polled, after a change of settings or repos."""
        repo_ids = self._context.interest.repo_ids
        in_order = sorted(repo_ids, key=self._last_sign_of_work, reverse=True)
        self._watched = {id: self._watched.get(id) or _State() for id in in_order}
        self._project()
        self.read_likely_first()
        self._plan_all()

    def read_likely_first(self) -> None:
        """Poll first the unread repos that are likely to have work, as a sweep takes long."""
        since = self._context.github_now - _QUEUE_LIFETIME
        likely = heapq.nlargest(_FEW_REPOS, self._watched, key=self._last_sign_of_work)
        for repo_id in likely:
            unread = self._watched[repo_id].polled_at == -math.inf
            if unread and self._last_sign_of_work(repo_id) > since:
                self._plan(repo_id, Priority.ACTIVE, -math.inf)

    def _last_sign_of_work(self, repo_id: int) -> float:
        if repo_id in self._demand.work.by_repo:
            return math.inf
        pushed_at = self._context.pushed_at.get(repo_id, 0)
        return max(pushed_at, self._demand.work.last_queued.get(repo_id, 0))

    def review(self) -> None:
        """Fit the intervals to the budget, and bring polls forward if an interval has shortened."""
        before = self._demand.feeds.health.projections
        self._project()
        for id, now in self._demand.feeds.health.projections.items():
            was = before.get(id, now)
            if min(now.interval / was.interval, now.idle_interval / was.idle_interval) < 0.9:
                self._plan_all()
                return

    def note_change(self, repo_id: int) -> None:
        if state := self._watched.get(repo_id):
            was_quiet = self._clock.monotonic() - state.changed_at >= _RECENT
            state.changed_at = self._clock.monotonic()
            if was_quiet:
                self._plan_next(repo_id)

    def prompt(self, repo_id: int) -> None:
        if state := self._watched.get(repo_id):
            self._plan(repo_id, Priority.RECHECK, state.polled_at + _PROMPT_GAP)
        else:
            self.once(repo_id)

    def once(self, repo_id: int) -> None:
        """Poll a repo that no pool serves, to close the jobs that its webhooks left open."""
        self._plan(repo_id, Priority.IDLE, -math.inf)

    def _project(self) -> None:
        active, idle, runs = Counter[int](), Counter[int](), Counter[int]()
        repos, now = self._demand.repos.directory.repos, self._clock.monotonic()
        for repo_id, state in self._watched.items():
            installation_id = repos[repo_id].installation_id or 0
            (active if self._is_active(repo_id, now) else idle)[installation_id] += 1
            runs[installation_id] += state.visits
        quotas, health = self._context.github.quotas, self._demand.feeds.health
        health.projections = {
            id: project(
                Load(active[id], idle[id], runs[id]),
                self._context.live.current.poll,
                quotas[id].limit if id in quotas else None,
                health.webhooks is WebhookState.HEALTHY,
                self._speed(id),
            )
            for id in active.keys() | idle.keys()
        }

    def _speed(self, installation_id: int) -> Speed:
        context = self._context
        pages = context.repo_pages(installation_id)
        push_interval = context.page_gap(installation_id) * pages if context.follows_hints else None
        pace = context.github.budget(installation_id).sweep_pace
        return Speed(pace - self._pull_requests.reads_per_second(installation_id), push_interval)

    def _plan_all(self) -> None:
        for repo_id in self._watched:
            if not self._context.reads.is_failing(("repo", repo_id)):
                self._plan_next(repo_id)

    def _is_active(self, repo_id: int, now: float) -> bool:
        if now - self._watched[repo_id].changed_at < _RECENT:
            return True
        if runs := self._demand.work.by_repo.get(repo_id):
            jobs = self._demand.work.jobs
            return any(jobs[id].status not in GATED for ids in runs.values() for id in ids)
        return False

    def _plan_next(self, repo_id: int) -> None:
        state, repo = self._watched.get(repo_id), self._context.repo(repo_id)
        projection = repo and self._demand.feeds.health.projections.get(repo.installation_id or 0)
        if state and projection:
            if self._is_active(repo_id, self._clock.monotonic()):
                self._plan(repo_id, Priority.ACTIVE, state.polled_at + projection.interval)
            else:
                self._plan(repo_id, Priority.IDLE, state.polled_at + projection.idle_interval)

    def _plan(self, repo_id: int, priority: Priority, due: float) -> None:
        if repo := self._context.repo(repo_id):
            work = partial(self._poll, repo_id, priority)
            longest_retry = self._context.live.current.poll.idle_interval
            read = Read(
                ("repo", repo_id), repo.installation_id, priority, work, longest_retry, repo.name
            )
            self._context.reads.plan(read, max(0, due - self._clock.monotonic()))

    async def _poll(self, repo_id: int, priority: Priority) -> None:
        if (reader := self._context.reader(repo_id, min(priority, Priority.ACTIVE))) is None:
            return
        began = self._clock.now()
        try:
            certainty = await self._walk(reader, self._watched.get(repo_id) or _State(), priority)
        except (GitHubError, StoreError) as error:
            self._failed(reader, error)
            raise
        self._demand.repos.cover(repo_id, Coverage(certainty, began))
        self._plan_next(repo_id)

    async def _walk(self, reader: RepoReader, state: _State, priority: Priority) -> Certainty:
        state.polled_at = self._clock.monotonic()
        projection = self._demand.feeds.health.projections.get(reader.repo.installation_id or 0)
        is_tight = projection is not None and projection.brief_idle_polls
        # Where time or quota is short, repos take turns to be thorough, which spreads the cost.
        turn = state.polls + (reader.repo.id if is_tight or len(self._watched) > _FEW_REPOS else 0)
        depth = depth_of(turn, is_tight and priority is Priority.IDLE)
        walk = Walk(self._context, self._rechecks, reader)
        certainty = await walk.poll(state.rotation, depth)
        state.polls, state.visits = state.polls + 1, walk.visits
        return certainty

    def _failed(self, reader: RepoReader, error: RetryableError) -> None:
        if old := self._demand.repos.coverage.get(reader.repo.id):
            unknown = replace(
                old, certainty=Certainty.UNKNOWN, error=error.report(self._clock.now(), old.error)
            )
            self._demand.repos.cover(reader.repo.id, unknown)
            if isinstance(error, NotFound) and old.problem != unknown.problem:
                self._demand.requests.directory(reader.repo.installation_id)
