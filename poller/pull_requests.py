"""Reads the newest runs of repos that were pushed to lately, where a pull request is likely next.

The count of open issues usually reveals a new pull request sooner. But GitHub does not promise when
that count moves, and the count stays the same if an issue is closed at the same moment.
"""

from collections import defaultdict, deque
from contextlib import suppress
from functools import partial

from app.github.budget import Priority
from app.github.errors import GitHubError
from poller.context import PollerContext
from poller.reads import Read
from poller.rechecks import Rechecks
from poller.walk import Walk

_WATCHED_FOR = 920.0  # This is 15 minutes after the push, plus time for the run to appear.
# A repo is read this many times in each `idle_interval`, so a longer interval slows these reads
# too.
_READS_PER_SWEEP = 10
_SHORTEST_INTERVAL = 2.0
_PACE = 0.5  # These reads take at most this part of the sweep's pace.


class PullRequests:
    def __init__(self, context: PollerContext, rechecks: Rechecks) -> None:
        self._context = context
        self._rechecks = rechecks
        # This maps an installation's id to its repos' ids.
        self._turns = defaultdict[int, deque[int]](deque)

    def reads_per_second(self, installation_id: int) -> float:
        context = self._context
        interval = max(
            _SHORTEST_INTERVAL, context.live.current.poll.idle_interval / _READS_PER_SWEEP
        )
        affordable = context.github.budget(installation_id).sweep_pace * _PACE
        return min(len(self._turns[installation_id]) / interval, affordable)

    def watch(self) -> None:
        """Update the set of watched repos. Repos that stay keep their turns."""
        context, wanted = self._context, defaultdict[int, set[int]](set)
        since = context.github_now - _WATCHED_FOR
        for id in context.interest.repo_ids if context.follows_hints else ():
            if context.pushed_at.get(id, 0) > since and (repo := context.repo(id)):
                wanted[repo.installation_id or 0].add(id)
        for id in wanted.keys() | self._turns.keys():
            staying = [repo_id for repo_id in self._turns[id] if repo_id in wanted[id]]
            self._turns[id] = deque([*staying, *wanted[id].difference(staying)])
            if _key(id) not in context.reads:
                self._plan(id, context.clock.monotonic())

    def _plan(self, id: int, last_read_at: float) -> None:
        if self._turns[id]:
            due = last_read_at + 1 / self.reads_per_second(id)
            read = Read(_key(id), id, Priority.ACTIVE, partial(self._read, id))
            self._context.reads.plan(read, due - self._context.clock.monotonic())

    async def _read(self, id: int) -> None:
        turns, began = self._turns[id], self._context.clock.monotonic()
        turns.rotate(-1)
        if turns and (reader := self._context.reader(turns[-1], Priority.ACTIVE)):
            with suppress(GitHubError):  # The sweep meets the same error, and reports it.
                await Walk(self._context, self._rechecks, reader).new_runs()
        self._plan(id, began)


def _key(installation_id: int) -> str:
    return f"the pull requests of installation {installation_id}"
