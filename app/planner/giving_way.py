"""Idle ephemeral runners go when waiting work needs their room, or when they have too little."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from app.model.reason import because
from app.model.runner import Runner, State
from app.model.spec import Kind
from app.planner.limits.growth import Growth
from app.planner.limits.pools import PoolLimits
from app.planner.limits.sizes import Place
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
    ephemeral = [runner for runner in growth.limits.runners if runner.kind is Kind.EPHEMERAL]
    going = {retire.runner.key for retire in retiring}
    going |= {runner.key for runner in ephemeral if runner.state is State.RETIRING}
    spare = [runner for runner in ephemeral if runner.key in going]  # each slot is freed once
    spare += _unneeded((r for r in ephemeral if r.key not in going), covering, growth, timers)
    if not spare:
        return []
    waiting = [group for group in groups if group.blocked and not group.withheld]
    with growth.limits.hosts.ignoring_saved_room():
        freed = list(_free_room(waiting, spare, growth))
    return [retire for retire in freed if retire.runner.key not in going]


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


def _free_room(waiting: list[JobGroup], spare: list[Runner], growth: Growth) -> Iterator[Retire]:
    """Look for places as if every spare runner had gone, and keep those that need not."""
    for runner in spare:
        growth.limits.remove(runner)
    for group in waiting:
        for _ in range(group.need):
            if not (spare and _find(group, growth)):
                break
            for runner in _swap(group, spare, growth):
                spare.remove(runner)
                yield Retire(runner, because("slot-needed", repo=group.repo.name))
    yield from _put_back(spare, growth.limits)


def _put_back(spare: list[Runner], limits: PoolLimits) -> Iterator[Retire]:
    """A runner must not listen for a job that would overcommit its host's memory."""
    leaving = []
    for runner in reversed(spare):
        if needs := limits.usage.memory_lacking_for(runner):
            leaving.append(runner)
            yield Retire(runner, because("no-room-to-listen", needs=needs))
        else:
            limits.add(runner)
    for runner in leaving:  # they hold their room until they are gone
        limits.add(runner)


def _swap(group: JobGroup, spare: list[Runner], growth: Growth) -> list[Runner]:
    """Reserve the group's room, and return as few as must go for it, the first ones by choice."""
    limits, leaving, staying = growth.limits, [], []
    for runner in reversed(spare):
        limits.add(runner)
        if _find(group, growth):
            staying.append(runner)
        else:
            limits.remove(runner)
            leaving.append(runner)
    if found := _find(group, growth):
        limits.reserve(*found)
    for runner in staying:
        limits.remove(runner)
    return leaving


def _find(group: JobGroup, growth: Growth) -> tuple[PoolCandidate, Place] | None:
    for candidate in group.candidates:
        place = None if candidate.persistent else growth.place_for(group, candidate)
        if isinstance(place, Place):
            return candidate, place
    return None
