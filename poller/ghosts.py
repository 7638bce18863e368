"""Closes jobs that nothing else ever would: too old, or in a repo that the App cannot reach."""

from app.github.budget import Priority
from app.model.merge import Presumed, is_ghost
from poller.agenda import Chore
from poller.context import Context
from poller.discovery import Discovery
from poller.polls import Polls

_INTERVAL = 60.0
_UNWATCHED_EVERY = 10  # sweeps


class Ghosts:
    def __init__(self, context: Context, discovery: Discovery, polls: Polls) -> None:
        self._context = context
        self._demand = context.demand
        self._discovery = discovery
        self._polls = polls
        self._sweeps = 0

    def plan(self) -> None:
        self._context.agenda.plan(Chore("old jobs", None, Priority.IDLE, self._sweep), _INTERVAL)

    async def _sweep(self) -> None:
        now, tick = self._context.clock.now(), self._context.clock.monotonic()
        demand, jobs = self._demand, self._demand.jobs.values()
        old = [
            j for j in jobs if is_ghost(j, demand.runs.get(j.run_id), demand.known_since(j), now)
        ]
        await demand.give_up(old, Presumed.EXPIRED, tick)
        unwatched = demand.open_work.keys() - self._context.interest.repo_ids
        if self._discovery.done:
            lost = {repo_id for repo_id in unwatched if self._context.repo(repo_id) is None}
            stranded = [job for job in jobs if job.repo_id in lost]
            await demand.give_up(stranded, Presumed.UNREACHABLE, tick - _INTERVAL / 2)
        self._sweeps += 1
        if self._sweeps % _UNWATCHED_EVERY == 0:
            for repo_id in unwatched:
                self._polls.once(repo_id)
        self.plan()
