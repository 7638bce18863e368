"""Reads GitHub's lists of runners for the reconciler, and deletes our stray registrations.

A stray is a registration that bears this installation's id and has no row. A stray that is online
must belong to a twin, which is another daemon with the same id, and so it is left alone. Nothing is
concluded from a read that failed.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

from app.clock import Clock
from app.demand import Demand
from app.demand.mirror import Batch
from app.github.client import GitHub, Owner
from app.github.errors import NotFound, RunnerBusy
from app.github.payloads import Registered
from app.model.directory import Target
from app.model.runner import Runner, State
from app.model.spec import Lifecycle
from app.planner.snapshot import ForeignRunner
from app.retry import RetryQueue, Task
from app.scaler.hosts.hosts import Hosts
from app.scaler.runners.observe import RunnerListing
from app.scaler.runners.twin import Twin
from app.store.fleet import Fleet

log = logging.getLogger(__name__)

# A list is read this often while an ephemeral runner has had no job for as long.
LINGERING_INTERVAL = 20.0
STANDING_INTERVAL = 120.0  # A list with persistent or adopted runners is read this often.
QUESTION_INTERVAL = 60.0
QUIET_INTERVAL = 600.0
STRAY_GRACE = 15.0  # A runner that a twin is just starting is offline too.


class Registrations:
    def __init__(
        self, github: GitHub, demand: Demand, fleet: Fleet, hosts: Hosts, twin: Twin, clock: Clock
    ) -> None:
        # A listing waits here, under its runner's key, until the reconciler takes it.
        self.news: dict[str, RunnerListing] = {}
        # These runners are neither ours nor adopted.
        self.foreign: dict[Target, list[ForeignRunner]] = {}
        # These targets have queued jobs that none of our runners fits.
        self.in_question: Collection[Target] = ()
        self._github = github
        self._demand = demand
        self._fleet = fleet
        self._hosts = hosts
        self._twin = twin
        self._clock = clock
        # This maps each offline stray's id to when it was first seen.
        self._offline_strays: dict[Target, dict[int, float]] = {}
        self._searched: set[int] = set()
        # The runners that an earlier daemon left are checked at once.
        self._read_at = {runner.target: -math.inf for runner in fleet.runners.values()}
        demand.work.on_commit(self._look_for_strangers)

    def hurry(self, target: Target) -> None:
        self._read_at[target] = -math.inf

    def keep_fresh(self, queue: RetryQueue) -> None:
        now, directory = self._clock.monotonic(), self._demand.repos.directory
        by_target: dict[Target, list[Runner]] = defaultdict(list)
        for runner in self._fleet.runners.values():
            by_target[runner.target].append(runner)
            self._read_at.setdefault(runner.target, now)
        # Search each organization once for the runners of a reinstalled App.
        if any(map(self._is_orphaned, by_target)):
            for id in directory.installations.keys() - self._searched:
                self._searched.add(id)
                self.hurry(Target("org", id))
        self._read_at = dict.fromkeys(self.in_question, -math.inf) | self._read_at
        for target, read_at in self._read_at.items():
            longest = QUESTION_INTERVAL if target in self.in_question else QUIET_INTERVAL
            longest = LINGERING_INTERVAL if self._offline_strays.get(target) else longest
            every = _interval(by_target.get(target, ()), self._clock.now(), longest)
            if now >= read_at + every:
                doing = f"checking the runners of {directory.name_of(target)}"
                queue.ensure(Task(("runners", target), doing, partial(self._read, target), every))

    def _look_for_strangers(self, batch: Batch) -> None:
        """Read a target's runners at once when a job starts on a stray.

        A twin's ephemeral runner would be gone by the time of the next regular read.
        """
        repos = self._demand.repos.directory.repos
        for job in batch.started:
            name = job.runner_name or ""
            is_unknown = self._fleet.is_stray(name) and not self._fleet.has_had(name)
            for target in repos[job.repo_id].targets if is_unknown and job.repo_id in repos else ():
                self.hurry(target)

    def _is_orphaned(self, target: Target) -> bool:
        """Return whether the target is an installation that is gone, as after a reinstall."""
        return target.scope == "org" and target.id not in self._demand.repos.directory.installations

    async def _read(self, target: Target) -> None:
        self._read_at[target], runners = self._clock.monotonic(), self._fleet.runners
        owner = self._demand.repos.directory.runners_owner(target)
        strays = await self._compare(target, owner) if owner else 0
        used = target in self.in_question or any(r.target == target for r in runners.values())
        if not strays and not used:
            self._read_at.pop(target, None)
            self.foreign.pop(target, None)
            self._offline_strays.pop(target, None)

    async def _compare(self, target: Target, owner: Owner) -> int:
        runners, unsettled = self._fleet.runners, (State.REGISTERING, State.GONE)
        expected = [r for r in runners.values() if r.target == target and r.state not in unsettled]
        listed = await self._github.runners(owner)
        for name in {runner.name for runner in expected} - {found.name for found in listed}:
            # A runner can be missed when the list shifts between two pages.
            listed += await self._github.runners(owner, name)
        if self._is_orphaned(target):  # The App was reinstalled meanwhile, so this news is stale.
            return 0
        self.news |= {runner.key: RunnerListing(target, None) for runner in expected}
        foreign = []
        for found in listed:
            runner = runners.get(found.name) or runners.get(f"{found.name}@{target.id}")
            if runner and (runner.kind is not Lifecycle.ADOPTED or runner.github_id == found.id):
                self.news[runner.key] = RunnerListing(target, found)
            elif not self._fleet.is_stray(found.name):
                foreign.append(ForeignRunner(found.name, found.labels, found.online, found.busy))
        self.foreign[target] = foreign
        self._demand.changed.send()
        strays = [found for found in listed if self._fleet.is_stray(found.name)]
        unhosted = [stray for stray in strays if not self._hosts.may_have(stray.name)]
        for stray in self._abandoned(target, unhosted):
            with suppress(NotFound, RunnerBusy):
                await self._github.delete_runner(owner, stray.id)
                log.info("removed the stray registration %s", stray.name)
        return len(strays)

    def _abandoned(self, target: Target, strays: list[Registered]) -> list[Registered]:
        """Return the strays that have stayed offline, unless a twin may own them."""
        now, earlier = self._clock.monotonic(), self._offline_strays.get(target, {})
        hosts_would_know = all(monitor.is_listing for monitor in self._hosts.all)
        for stray in strays:
            if stray.online and hosts_would_know and not self._fleet.has_had(stray.name):
                self._twin.has_started(stray.name)
        offline = [s for s in strays if not (s.online or s.busy or self._twin.runner)]
        since = self._offline_strays[target] = {s.id: earlier.get(s.id, now) for s in offline}
        return [stray for stray in offline if now - since[stray.id] >= STRAY_GRACE]


def _interval(runners: Iterable[Runner], now: float, interval: float) -> float:
    for runner in runners:
        if runner.kind is not Lifecycle.EPHEMERAL:
            down = runner.state is State.OFFLINE and now - runner.state_since < STANDING_INTERVAL
            interval = min(interval, LINGERING_INTERVAL if down else STANDING_INTERVAL)
        elif runner.can_take_a_job and now - runner.created_at >= LINGERING_INTERVAL:
            return LINGERING_INTERVAL
    return interval
