"""Records decisions. A refusal or a dry run's decision is recorded only when it changes."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Hashable, Iterator

from app.clock import Clock
from app.demand import Demand
from app.model.decision import Decision, Verb
from app.model.reason import Reason, because
from app.model.runner import Event, Runner
from app.planner.result import Cause, Plan
from app.planner.snapshot import Snapshot
from app.retry import RetryQueue, Task
from app.status.wording import describe
from app.store.supply import SupplyStore

log = logging.getLogger(__name__)

FORGET_AFTER = 60.0  # A decision that recurs after this many seconds is recorded again.
MAX_UNSAVED = 10_000
# Saving waits this many seconds, so that a launch's own write gets the disk first.
SAVE_DELAY = 0.2


class Journal:
    def __init__(self, store: SupplyStore, demand: Demand, queue: RetryQueue, clock: Clock) -> None:
        self._store = store
        self._demand = demand
        self._queue = queue
        self._clock = clock
        self._made_at: dict[Hashable, float] = {}
        self._unsaved: deque[Decision] = deque(maxlen=MAX_UNSAVED)
        self._saving = asyncio.Lock()

    def runner_event(self, runner: Runner, event: Event) -> None:
        if event.verb:
            target = self._demand.repos.directory.name_of(runner.target)
            text = describe(because("about-runner", runner=runner.name, why=event.reason))
            where = runner.pool, runner.host, target
            self._add(Decision(event.at, event.verb, *where, text, by_hand=event.by_hand))

    def host_changed(self, host: str, verb: Verb, reason: Reason) -> None:
        now = self._clock.now()
        self._add(Decision(now, verb, None, host, None, describe(reason), by_hand=True))

    def plan_made(self, plan: Plan, snapshot: Snapshot, autoscale: str) -> None:
        heard = all(host.heartbeat_at or host.problem for host in snapshot.hosts.values())
        if autoscale == "off" or not heard:
            return
        now, dry_run = snapshot.now, autoscale != "live"
        made = dict(_refusals(plan, snapshot, dry_run))
        made |= _would_do(plan, snapshot) if dry_run else ()
        recent = {key: at for key, at in self._made_at.items() if abs(now - at) < FORGET_AFTER}
        self._made_at = recent | dict.fromkeys(made, now)
        for key, decision in made.items():
            if key not in recent:
                self._add(decision)

    async def latest(self, limit: int) -> list[Decision]:
        """Return up to `limit` decisions, the newest first."""
        stored = await self._store.decisions(limit)
        return [*(d for d in reversed(self._unsaved) if d not in stored), *stored][:limit]

    async def save(self) -> None:
        async with self._saving:
            while decisions := list(self._unsaved):
                await self._store.add_decisions(decisions)
                for _ in decisions:
                    self._unsaved.popleft()

    def _add(self, decision: Decision) -> None:
        level = logging.WARNING if decision.verb == Verb.FAIL else logging.INFO
        log.log(level, "%s", _log_line(decision))
        self._unsaved.append(decision)
        self._queue.add(Task("decisions", "saving decisions", self.save), SAVE_DELAY)


def _refusals(plan: Plan, snapshot: Snapshot, dry_run: bool) -> Iterator[tuple[Hashable, Decision]]:
    for pool, targets, runners, why in plan.deficits:
        if why.cause is not Cause.STARTING:
            target = snapshot.directory.name_of(targets[0])
            target += f" and {len(targets) - 1} more" if targets[1:] else ""
            text = describe(because("deficit", why=why.reason, runners=runners))
            decision = Decision(snapshot.now, Verb.REFUSE, pool, None, target, text, dry_run)
            # The key leaves out the reason's measurements, which change all the time.
            yield (pool, dry_run, why.reason.gist), decision


def _would_do(plan: Plan, snapshot: Snapshot) -> Iterator[tuple[Hashable, Decision]]:
    now, name_of = snapshot.now, snapshot.directory.name_of
    for launch, count in Counter(plan.launches).items():
        text = describe(because("several", runners=count, why=launch.reason))
        where = launch.pool, launch.host, name_of(launch.target)
        yield (launch, count), Decision(now, Verb.LAUNCH, *where, text, True)
    for runner, why in plan.retirements:
        if runner.is_standing:
            text = describe(because("about-runner", runner=runner.name, why=why))
            place = runner.pool, runner.host, name_of(runner.target)
            yield runner.key, Decision(now, Verb.RETIRE, *place, text, True)


def _log_line(decision: Decision) -> str:
    places = (("pool", decision.pool), ("host", decision.host), ("for", decision.target))
    words = ["would"] if decision.dry_run else []
    words += [decision.verb, *(f"{word} {name}" for word, name in places if name)]
    return f"{' '.join(words)}{', by hand' if decision.by_hand else ''}: {decision.reason}"
