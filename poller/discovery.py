"""Keeps the directory equal to what GitHub lists: installations, and the repos of each."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from app.github.budget import Priority
from app.github.errors import GitHubError
from app.github.pages import PAGE_SIZE
from app.model import membership
from app.model.directory import Installation
from app.model.problem import Problem
from poller.context import PollerContext
from poller.polls import Polls
from poller.pushes import Pushes
from poller.reads import Read

# Routine listings of repos are this many seconds apart for each page that they have. Any push
# changes a page, so most of these requests cost quota.
_SECONDS_PER_PAGE = 30.0
# Listings that are made on request are at least this many seconds apart for each page.
_PROMPT_SECONDS_PER_PAGE = 1.0


class Discovery:
    def __init__(self, context: PollerContext, pushes: Pushes, polls: Polls) -> None:
        self._context = context
        self._pushes = pushes
        self._polls = polls
        self._demand = context.demand
        self._clock = context.clock
        # The key is an installation's id, or None for the list of installations.
        self._began_at: dict[int | None, float] = {}
        self._listed: dict[int | None, int] = {}  # The last good listing had this many pages.
        self._errors: dict[int | None, Problem] = {}

    @property
    def done(self) -> bool:
        return all(id in self._listed for id in self._subjects())

    @property
    def errors(self) -> dict[int | None, Problem]:
        return {id: self._errors[id] for id in self._subjects() if id in self._errors}

    def request(self, installation_id: int | None) -> None:
        """Schedule a read of the installations, and of one installation's repos or else of all."""
        for id in self._subjects():
            if id is None or installation_id in (None, id):
                gap = _PROMPT_SECONDS_PER_PAGE * self._listed.get(id, 1)
                self._plan(id, self._began_at.get(id, -math.inf) + gap - self._clock.monotonic())

    def _subjects(self) -> list[int | None]:
        installations = self._demand.repos.directory.installations.values()
        return [None, *(each.id for each in installations if not each.suspended)]

    def _plan(self, id: int | None, delay: float) -> None:
        work = self._read_installations if id is None else partial(self._read_repos, id)
        self._context.reads.plan(Read(_key(id), id, Priority.RECHECK, work), max(0, delay))

    async def _read_installations(self) -> None:
        before = self._demand.repos.directory
        with self._reading(None, "The App's installations"):
            listed = await self._context.github.installations()
        await self._demand.repos.revise(
            lambda now: membership.installations_listed(now, before, listed)
        )
        for each in listed:
            if each.suspended:
                self._listed.pop(each.id, None)
            elif self._is_news(each, before.installations.get(each.id)):
                self._plan(each.id, 0)
        self._finished(None, 1 + len(listed) // PAGE_SIZE)

    def _is_news(self, installation: Installation, before: Installation | None) -> bool:
        planned = _key(installation.id) in self._context.reads
        return installation != before or not planned

    async def _read_repos(self, id: int) -> None:
        before = self._demand.repos.directory
        if id not in self._subjects():
            return
        with self._reading(id, f"The repos of {before.installations[id].account}"):
            listed = await self._context.github.listed_repos(id, Priority.RECHECK)
        self._context.listed_repos[id] = len(listed)
        await self._demand.repos.revise(
            lambda now: membership.repos_listed(now, before, id, [each.repo for each in listed])
        )
        self._pushes.note(listed)
        self._polls.read_likely_first()
        self._finished(id, self._context.repo_pages(id))

    @contextmanager
    def _reading(self, id: int | None, what: str) -> Iterator[None]:
        self._began_at[id] = self._clock.monotonic()
        try:
            yield
        except GitHubError as error:
            report = error.report(self._clock.now(), self._errors.get(id))
            self._errors[id] = replace(report, headline=f"{what} could not be listed.")
            self._demand.requests.added.send()
            raise
        self._errors.pop(id, None)

    def _finished(self, id: int | None, pages: int) -> None:
        self._listed[id] = pages
        poll, for_size = self._context.live.current.poll, _SECONDS_PER_PAGE * pages * (pages > 1)
        self._plan(id, max(poll.interval, poll.idle_interval, for_size))
        self._demand.requests.added.send()


def _key(id: int | None) -> str:
    return "the App's installations" if id is None else f"the repos of installation {id}"
