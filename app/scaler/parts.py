"""What the scaler's modules work on together."""

from dataclasses import dataclass

from app.clock import Clock
from app.github.client import GitHub
from app.model.decision import Decision, Verb
from app.model.runner import Runner, State
from app.scaler.backoffs import Backoffs
from app.scaler.chores import Chores, Work
from app.scaler.fleet import Fleet
from app.scaler.hosts import Hosts
from app.scaler.lifecycle import entered
from app.settings.live import LiveSettings
from app.store.demand import DemandStore


@dataclass(frozen=True)
class Parts:
    settings: LiveSettings
    clock: Clock
    demand: DemandStore
    github: GitHub
    fleet: Fleet
    hosts: Hosts
    chores: Chores
    backoffs: Backoffs

    def note(self, verb: Verb, runner: Runner, reason: str, *, by_hand: bool = False) -> None:
        target = self.demand.roster.name_of(runner.target)
        about = f"{runner.name}: {reason}"
        now = self.clock.now()
        self.fleet.note(
            Decision(now, verb, runner.pool, runner.host, target, about, by_hand=by_hand)
        )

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
