"""Idle ephemeral runners give up their slots, when those are all that waiting work lacks."""

from collections.abc import Collection, Iterable, Mapping

from app.model.reason import because
from app.model.runner import Runner, State
from app.model.spec import Kind
from app.planner.limits.growth import Growth
from app.planner.result import Retire
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate
from app.planner.timers import Timers

GIVE_WAY_AFTER = 10.0  # of idling, so that a job already on its way to a runner can arrive


def make_way(
    groups: list[JobGroup],
    covering: Mapping[str, JobGroup],
    retiring: Collection[Retire],
    growth: Growth,
    timers: Timers,
) -> list[Retire]:
    waiting = [group for group in groups if group.blocked and not group.withheld]
    if not waiting:
        return []
    ephemeral = [runner for runner in growth.limits.runners if runner.kind is Kind.EPHEMERAL]
    going = {retire.runner.key for retire in retiring}
    going |= {runner.key for runner in ephemeral if runner.state is State.RETIRING}
    spare = [runner for runner in ephemeral if runner.key in going]  # each slot is freed once
    spare += _unneeded((r for r in ephemeral if r.key not in going), covering, growth, timers)
    retirements = []
    hopeless: set[PoolCandidate] = set()
    for group in waiting:
        for _ in range(group.need if spare else 0):
            runner = _swap(group, spare, hopeless, growth)
            if runner is None:
                break
            if runner.key not in going:
                retirements.append(Retire(runner, because("slot-needed", repo=group.repo.name)))
    return retirements


def _unneeded(
    runners: Iterable[Runner], covering: Mapping[str, JobGroup], growth: Growth, timers: Timers
) -> list[Runner]:
    """The longest idle first."""
    unneeded = (
        runner
        for runner in runners
        if runner.state is State.IDLE
        and runner.can_take_a_job
        and growth.limits.is_up(runner.host)
        and (runner.key not in covering or covering[runner.key].withheld)
        and timers.passed(runner.state_since + GIVE_WAY_AFTER)
    )
    return sorted(unneeded, key=lambda runner: runner.state_since)


def _swap(
    group: JobGroup, spare: list[Runner], hopeless: set[PoolCandidate], growth: Growth
) -> Runner | None:
    """Take from `spare` a runner without which `group` would get one, and reserve its slot."""
    limits = growth.limits
    for candidate in group.candidates:
        if candidate in hopeless or candidate.pool.persistent or growth.blocker(group, candidate):
            continue
        for runner in spare:
            limits.remove(runner)
            host = limits.host_for(candidate)
            if isinstance(host, str):
                limits.reserve(candidate, host, candidate.target(group.repo))
                spare.remove(runner)
                return runner
            limits.add(runner)
        hopeless.add(candidate)
    return None
