"""What the scaler's modules work on together."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple, Self

from app.clock import Clock
from app.demand import Demand
from app.github.client import GitHub
from app.model.decision import Decision, Verb
from app.model.job import Job
from app.model.runner import Runner, State
from app.scaler.backoffs import Backoffs
from app.scaler.chores import Chores, Work
from app.scaler.fleet import Fleet
from app.scaler.hosts import Hosts, Link
from app.scaler.lifecycle import entered
from app.settings.live import LiveSettings
from app.store.supply import SupplyStore


class Basics(NamedTuple):
    """What the daemon gives the scaler."""

    settings: LiveSettings
    clock: Clock
    demand: Demand
    store: SupplyStore
    github: GitHub


@dataclass(frozen=True)
class Parts:
    settings: LiveSettings
    clock: Clock
    demand: Demand
    store: SupplyStore
    github: GitHub
    fleet: Fleet
    hosts: Hosts
    chores: Chores
    backoffs: Backoffs
    wake: asyncio.Event  # set to have another plan made

    @classmethod
    async def open(cls, basics: Basics, install_id: str, tasks: asyncio.TaskGroup) -> Self:
        """Take over the runners that an earlier daemon left. Steps will run in `tasks`."""
        wake = asyncio.Event()

        def link_to(host: str) -> Link:
            return Link(host, basics.settings.current, install_id, basics.clock, wake.set)

        store = basics.store
        fleet = Fleet(store, install_id, await store.runners(), await store.growth())
        hosts = Hosts(tasks, link_to, await store.drained_hosts())
        return cls(*basics, fleet, hosts, Chores(tasks, basics.clock, wake.set), Backoffs(), wake)

    def note(self, verb: Verb, runner: Runner, reason: str, *, by_hand: bool = False) -> None:
        target = self.demand.repos.directory.name_of(runner.target)
        about = f"{runner.name}: {reason}"
        now = self.clock.now()
        self.fleet.note(
            Decision(now, verb, runner.pool, runner.host, target, about, by_hand=by_hand)
        )

    def last_job_of(self, name: str) -> Job | None:
        work = self.demand.work
        return next(iter(work.running_on(name)), None) or work.last_finished_on(name)

    def enter(self, runner: Runner, state: State) -> None:
        self.fleet.put(entered(self.fleet.runners[runner.key], state, self.clock.now()))

    def start(self, runner: Runner, doing: str, work: Work) -> bool:
        """Run one step for a runner. Its host is then looked at afresh, before any other step."""

        async def step() -> None:
            try:
                await work()
            finally:
                self.hosts.touched(runner)

        return self.chores.start(runner.key, f"{doing} runner {runner.name}", step)
