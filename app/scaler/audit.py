"""Checking GitHub's registrations and our runners against each other, both ways.

Nothing is concluded from a read that failed, and only this installation's names are removed.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from app.github.errors import RunnerBusy
from app.github.payloads import Registered
from app.model.directory import RUNNER_PERMISSION, Installation, Repo, RepoDirectory, Target
from app.model.runner import Kind, Runner, State
from app.scaler.parts import Parts

log = logging.getLogger(__name__)

LINGERING_INTERVAL = 20.0  # while an ephemeral runner has been without a job for this long
STANDING_INTERVAL = 120.0  # where there are persistent or adopted runners
QUIET_INTERVAL = 600.0
OFFLINE_LIMIT = 120.0  # for a runner that says it listens, while GitHub says that it does not


class Auditor:
    def __init__(self, parts: Parts) -> None:
        self.registered: dict[Target, dict[int, Registered]] = {}  # by GitHub's id
        self._parts = parts
        self._searched: set[int] = set()
        # What an earlier daemon left is checked at once.
        self._audited_at = {r.target: float("-inf") for r in parts.fleet.runners.values()}

    def hurry(self, target: Target) -> None:
        self._audited_at[target] = float("-inf")

    def keep_fresh(self) -> None:
        parts, now = self._parts, self._parts.clock.monotonic()
        by_target: dict[Target, list[Runner]] = defaultdict(list)
        for runner in parts.fleet.runners.values():
            by_target[runner.target].append(runner)
            self._audited_at.setdefault(runner.target, now)
        if any(_is_orphaned(target, parts.demand.repos.directory) for target in by_target):
            self._search_organizations()
        for target, audited_at in list(self._audited_at.items()):
            if now < audited_at + _interval(by_target.get(target, ()), parts.clock.now()):
                continue
            if owner := self._readable(target):
                doing = f"Checking the runners of {parts.demand.repos.directory.name_of(target)}"
                parts.chores.start(("audit", target), doing, partial(self._audit, target, owner))
            elif target not in by_target:
                self._forget(target)

    def _search_organizations(self) -> None:
        """Once each, for the runners that were registered under an earlier installation."""
        for id in self._parts.demand.repos.directory.installations.keys() - self._searched:
            if self._readable(Target("org", id)):
                self._searched.add(id)
                self.hurry(Target("org", id))

    def _readable(self, target: Target) -> Repo | Installation | None:
        directory = self._parts.demand.repos.directory
        installation = directory.installation_for(target)
        if installation and target.scope == "org" and not installation.is_org:
            return None
        allowed = installation and installation.may(RUNNER_PERMISSION[target.scope], "read")
        return directory.owner(target) if allowed else None

    def _forget(self, target: Target) -> None:
        self._audited_at.pop(target, None)
        self.registered.pop(target, None)

    async def _audit(self, target: Target, owner: Repo | Installation) -> None:
        fleet, github = self._parts.fleet, self._parts.github
        began = self._audited_at[target] = self._parts.clock.monotonic()
        expected = [r for r in fleet.runners.values() if r.target == target and _is_registered(r)]
        try:
            listed = await github.runners(owner)
            for name in {runner.name for runner in expected} - {found.name for found in listed}:
                listed += await github.runners(owner, name)  # a list can shift between its pages
        except BaseException:
            self.hurry(target)
            raise
        self.registered[target] = {found.id: found for found in listed}
        by_name = {found.name: found for found in listed}
        for runner in expected:
            if runner.kind is not Kind.ADOPTED and runner.key in fleet.runners:
                self._reconcile(fleet.runners[runner.key], by_name.get(runner.name))
        self._reclaim(listed, target)
        strays = [found for found in listed if fleet.is_stray(found.name)]
        await self._remove(strays, owner)
        unused = not strays and all(r.target != target for r in fleet.runners.values())
        if unused and self._audited_at.get(target) == began:
            self._forget(target)

    def _reconcile(self, runner: Runner, found: Registered | None) -> None:
        parts = self._parts
        if found:
            runner = parts.fleet.update(runner.key, github_id=found.id)
        if runner.leaving or not _is_registered(runner):
            return
        if runner.kind is Kind.PERSISTENT:
            self._reconcile_persistent(runner, found)
            return
        idle_for = parts.clock.now() - runner.state_since if runner.state is State.IDLE else 0
        if found is None or (not found.online and idle_for > OFFLINE_LIMIT):
            parts.fleet.update(runner.key, leaving=True)
            if runner.state is not State.BUSY:
                reason = "GitHub sees it as offline." if found else "Its registration is gone."
                parts.note("retire", runner, reason)

    def _reconcile_persistent(self, runner: Runner, found: Registered | None) -> None:
        """GitHub forgets a runner that is offline for two weeks, which must not cost its folder."""
        if found and runner.state is State.UNREGISTERED:
            self._parts.enter(runner, State.OFFLINE)
        elif not found and runner.state not in (State.UNREGISTERED, State.BUSY):
            self._parts.enter(runner, State.UNREGISTERED)
            reason = "Its registration is gone. Its folder stays until you remove it."
            self._parts.note("fail", runner, reason)

    def _reclaim(self, listed: list[Registered], target: Target) -> None:
        fleet = self._parts.fleet
        for found in listed:
            runner = fleet.runners.get(found.name)
            if runner and _is_orphaned(runner.target, self._parts.demand.repos.directory):
                fleet.update(runner.key, target=target)

    async def _remove(self, strays: list[Registered], owner: Repo | Installation) -> None:
        for stray in strays:
            running_here = any(stray.name in k.instances for k in self._parts.hosts.links.values())
            if not stray.busy and not running_here:
                with suppress(RunnerBusy):
                    await self._parts.github.delete_runner(owner, stray.id)
                    log.info("removed the stray registration %s", stray.name)


def _is_orphaned(target: Target, directory: RepoDirectory) -> bool:
    """An organization is known by its installation, whose id a reinstall changes."""
    return target.scope == "org" and target.id not in directory.installations


def _is_registered(runner: Runner) -> bool:
    return runner.state not in (State.REGISTERING, State.RETIRING, State.GONE)


def _interval(runners: Iterable[Runner], now: float) -> float:
    interval = QUIET_INTERVAL
    for runner in runners:
        if runner.kind is not Kind.EPHEMERAL:
            down = runner.state is State.OFFLINE and now - runner.state_since < STANDING_INTERVAL
            interval = min(interval, LINGERING_INTERVAL if down else STANDING_INTERVAL)
        elif runner.can_take_a_job and now - runner.created_at >= LINGERING_INTERVAL:
            return LINGERING_INTERVAL
    return interval
