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
from app.model.roster import RUNNER_PERMISSION, Installation, Repo, Target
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
        for target, audited_at in list(self._audited_at.items()):
            if now < audited_at + _interval(by_target.get(target, ()), parts.clock.now()):
                continue
            if owner := self._readable(target):
                doing = f"Checking the runners of {parts.demand.roster.name_of(target)}"
                parts.chores.start(("audit", target), doing, partial(self._audit, target, owner))
            elif target not in by_target:
                self._forget(target)

    def _readable(self, target: Target) -> Repo | Installation | None:
        roster = self._parts.demand.roster
        installation = roster.installation_for(target)
        allowed = installation and installation.may(RUNNER_PERMISSION[target.scope], "read")
        return roster.owner(target) if allowed else None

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
        strays = [found for found in listed if fleet.is_stray(found.name)]
        await self._remove(strays, owner)
        unused = not strays and all(r.target != target for r in fleet.runners.values())
        if unused and self._audited_at[target] == began:
            self._forget(target)

    def _reconcile(self, runner: Runner, found: Registered | None) -> None:
        parts = self._parts
        if found:
            runner = parts.fleet.update(runner.key, github_id=found.id)
        idle_for = parts.clock.now() - runner.state_since if runner.state is State.IDLE else 0
        deaf = found and not found.online and idle_for > OFFLINE_LIMIT
        lost = found is None or (deaf and runner.kind is Kind.EPHEMERAL)
        if lost and not runner.leaving and _is_registered(runner):
            parts.fleet.update(runner.key, leaving=True)
            if runner.state is not State.BUSY:
                reason = "GitHub sees it as offline." if found else "Its registration is gone."
                parts.note("retire", runner, reason)

    async def _remove(self, strays: list[Registered], owner: Repo | Installation) -> None:
        for stray in strays:
            running_here = any(stray.name in k.instances for k in self._parts.hosts.links.values())
            if not stray.busy and not running_here:
                with suppress(RunnerBusy):
                    await self._parts.github.delete_runner(owner, stray.id)
                    log.info("removed the stray registration %s", stray.name)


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
