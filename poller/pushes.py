"""Watches `pushed_at` and the open pull requests, which one request shows for 100 repos."""

import math
from collections.abc import Iterable
from functools import partial

from app.github.budget import Priority
from app.github.client import ListedRepo
from app.github.reader import Query
from poller.context import PollerContext
from poller.follow_ups import FollowUps
from poller.reads import Read

_RECENT = 120.0  # A push that is older than this when first seen has already started its runs.


class Pushes:
    def __init__(self, context: PollerContext, follow_ups: FollowUps) -> None:
        self._context = context
        self._follow_ups = follow_ups
        self._resume: dict[int, Query | None] = {}  # This holds each installation's next page.
        self._open_issues: dict[int, int] = {}  # The keys are repo ids.

    def note(self, listed: Iterable[ListedRepo]) -> None:
        known, recently = self._context.pushed_at, self._context.github_now - _RECENT
        for id, _, pushed_at, open_issues in listed:
            before = known.get(id)
            known[id] = max(pushed_at, before or -math.inf)
            # Opening a pull request leaves `pushed_at` alone, but raises the count of open issues.
            opened = open_issues > self._open_issues.get(id, math.inf)
            self._open_issues[id] = open_issues
            if opened or pushed_at > (recently if before is None else before):
                self._follow_ups.pushed(id)

    def watch(self) -> None:
        """Start watching each installation that needs hints and is not watched yet."""
        for id, projection in self._context.demand.feeds.health.projections.items():
            if projection.push_interval and _key(id) not in self._context.reads:
                self._plan(id, self._context.page_gap(id))

    def _plan(self, id: int, delay: float) -> None:
        read = Read(_key(id), id, Priority.HINT, partial(self._read, id), 60)
        self._context.reads.plan(read, delay)

    async def _read(self, id: int) -> None:
        resume, began = self._resume.pop(id, None), self._context.clock.monotonic()
        projection = self._context.demand.feeds.health.projections.get(id)
        if projection and projection.push_interval:
            page = await self._context.github.repo_page(id, resume)
            self._resume[id] = page.next_query
            self.note(page.items)
            self._plan(id, began + self._context.page_gap(id) - self._context.clock.monotonic())


def _key(installation_id: int) -> str:
    return f"the pushes of installation {installation_id}"
