"""Recording refusals and dry-run decisions when they change, not every time that they are made."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from app.model.decision import Decision
from app.model.directory import RepoDirectory
from app.model.runner import Kind
from app.model.units import counted
from app.planner.result import Cause, Plan
from app.status.wording import describe

FORGET_AFTER = 60.0  # a decision that comes back later than this is news again


class Journal:
    def __init__(self) -> None:
        self._made_at: dict[Hashable, float] = {}

    def news(
        self, plan: Plan, directory: RepoDirectory, now: float, dry_run: bool
    ) -> list[Decision]:
        made = dict(_refusals(plan, directory, now, dry_run))
        if dry_run:
            made |= _would_do(plan, directory, now)
        recent = {key: at for key, at in self._made_at.items() if now - at < FORGET_AFTER}
        self._made_at = recent | dict.fromkeys(made, now)
        return [decision for key, decision in made.items() if key not in recent]


def _refusals(
    plan: Plan, directory: RepoDirectory, now: float, dry_run: bool
) -> Iterator[tuple[Hashable, Decision]]:
    for pool, targets, runners, why in plan.deficits:
        if why.cause is Cause.STARTING:
            continue
        target = directory.name_of(targets[0]) + (
            f" and {len(targets) - 1} more" if targets[1:] else ""
        )
        reason = f"{describe(why.reason)} That leaves it {counted(runners, 'runner')} short."
        # Readings move all the time, so only different words make a different decision.
        key = (pool, dry_run, re.sub(r"[\d.,]+|s\b", "", describe(why.reason)))
        yield key, Decision(now, "refuse", pool, None, target, reason, dry_run)


def _would_do(
    plan: Plan, directory: RepoDirectory, now: float
) -> Iterator[tuple[Hashable, Decision]]:
    for launch, count in Counter(plan.launches).items():
        reason = f"{counted(count, 'runner')}: {describe(launch.reason)}"
        target = directory.name_of(launch.target)
        yield (
            (launch, count),
            Decision(now, "launch", launch.pool, launch.host, target, reason, True),
        )
    for runner, why in plan.retirements:
        if runner.kind is Kind.PERSISTENT:
            target, reason = directory.name_of(runner.target), f"{runner.name}: {describe(why)}"
            yield (
                runner.key,
                Decision(now, "retire", runner.pool, runner.host, target, reason, True),
            )
