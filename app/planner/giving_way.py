"""Idle ephemeral runners give up their slots, when those are all that waiting work lacks."""

from collections.abc import Collection, Iterable, Mapping

from app.model.runner import Kind, Runner, State
from app.planner.growth import Growth
from app.planner.lanes import Lane
from app.planner.matching import Offer
from app.planner.result import Retire
from app.planner.timers import Timers

GIVE_WAY_AFTER = 10.0  # of idling, so that a job already on its way to a runner can arrive


def make_way(
    lanes: list[Lane],
    covering: Mapping[str, Lane],
    retiring: Collection[Retire],
    growth: Growth,
    timers: Timers,
) -> list[Retire]:
    waiting = [lane for lane in lanes if lane.blocked and not lane.held]
    if not waiting:
        return []
    ephemeral = [runner for runner in growth.vacancies.runners if runner.kind is Kind.EPHEMERAL]
    going = {retire.runner.key for retire in retiring}
    going |= {runner.key for runner in ephemeral if runner.state is State.RETIRING}
    spare = [runner for runner in ephemeral if runner.key in going]  # each slot is freed once
    spare += _unneeded((r for r in ephemeral if r.key not in going), covering, growth, timers)
    retirements = []
    hopeless: set[Offer] = set()
    for lane in waiting:
        for _ in range(lane.need if spare else 0):
            runner = _swap(lane, spare, hopeless, growth)
            if runner is None:
                break
            if runner.key not in going:
                retirements.append(Retire(runner, f"Its slot is needed by {lane.repo.name}."))
    return retirements


def _unneeded(
    runners: Iterable[Runner], covering: Mapping[str, Lane], growth: Growth, timers: Timers
) -> list[Runner]:
    """The longest idle first."""
    unneeded = (
        runner
        for runner in runners
        if runner.state is State.IDLE
        and runner.can_take_a_job
        and growth.vacancies.is_up(runner.host)
        and (runner.key not in covering or covering[runner.key].held)
        and timers.passed(runner.state_since + GIVE_WAY_AFTER)
    )
    return sorted(unneeded, key=lambda runner: runner.state_since)


def _swap(lane: Lane, spare: list[Runner], hopeless: set[Offer], growth: Growth) -> Runner | None:
    """Take from `spare` a runner without which `lane` would get one, and reserve its slot."""
    vacancies = growth.vacancies
    for offer in lane.offers:
        if offer in hopeless or offer.pool.persistent or growth.bar(lane, offer):
            continue
        for runner in spare:
            vacancies.remove(runner)
            host = vacancies.host_for(offer)
            if isinstance(host, str):
                vacancies.reserve(offer, host, offer.target(lane.repo))
                spare.remove(runner)
                return runner
            vacancies.add(runner)
        hopeless.add(offer)
    return None
