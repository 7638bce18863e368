"""Retires idle ephemeral runners when waiting jobs need their room, or when memory runs short."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from app.model.reason import because
from app.model.runner import Runner, State
from app.model.size import SizeSource
from app.model.spec import Lifecycle
from app.planner.allocation import Allocation
from app.planner.ledger import Resource
from app.planner.limits.codes import HostLimit
from app.planner.limits.gate import Gate
from app.planner.limits.growth import Commitments, Growth
from app.planner.limits.saved_room import SavedRoom
from app.planner.limits.sizes import Placement
from app.planner.limits.usage import FleetUsage, is_presumed_dead
from app.planner.result import Retire
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers

GIVE_WAY_AFTER = 10.0  # A job that is on its way to an idle runner has this long to arrive.
_MAY_GIVE_WAY = (State.IDLE, State.RETIRING)


def spare_runners(
    snapshot: Snapshot,
    covering: Mapping[str, JobGroup],
    retiring: Collection[str],
    gate: Gate,
    timers: Timers,
) -> list[Runner]:
    """Return the runners that can give up their room: retiring ones, then the longest idle."""
    going, unneeded = [], []
    jobless = (r for r in snapshot.runners if r.state in _MAY_GIVE_WAY)
    for runner in (r for r in jobless if r.kind is Lifecycle.EPHEMERAL):
        if is_presumed_dead(runner, snapshot):
            continue
        if runner.key in retiring or runner.state is State.RETIRING:
            going.append(runner)
        elif (
            runner.state is State.IDLE
            and runner.can_take_a_job
            and runner.host in gate.down
            and not gate.down[runner.host]
            and (runner.key not in covering or covering[runner.key].withheld)
            and timers.passed(runner.state_since + GIVE_WAY_AFTER)
        ):
            unneeded.append(runner)
    return going + sorted(unneeded, key=lambda runner: runner.state_since)


def make_way(
    allocation: Allocation, spare: list[Runner], retiring: Collection[str], growth: Growth
) -> tuple[list[Retire], Allocation]:
    """Choose the spare runners that must go, and reserve their room for the jobs that need it."""
    if not spare:
        return [], allocation
    # Saved room is ignored, since retiring a runner takes no room from the job it is saved for.
    so_far = replace(allocation.commitments, saved=SavedRoom())
    so_far = replace(so_far, usage=so_far.usage.minus(*spare))
    retirements: list[Retire] = []
    waiting = (g for g, why in allocation.blocked.items() if why.reason.code != HostLimit.FAR_BACK)
    for group in sorted(waiting, key=lambda group: group.jobs[0].queued_at):
        for covered in range(allocation.covered(group), group.runners_wanted):
            if not (spare and _find(group, covered, growth, so_far)):
                break
            leaving, so_far = _swap(group, covered, spare, growth, so_far)
            spare = [runner for runner in spare if runner not in leaving]
            retirements += (
                Retire(r, because("slot-needed", repo=group.repo.name)) for r in leaving
            )
    too_small, usage = _put_back(spare, so_far.usage)
    idle = (each for each in retirements + too_small if each.runner.state is not State.RETIRING)
    return (
        [retirement for retirement in idle if retirement.runner.key not in retiring],
        replace(allocation, commitments=replace(allocation.commitments, usage=usage)),
    )


def _swap(
    group: JobGroup, covered: int, spare: list[Runner], growth: Growth, so_far: Commitments
) -> tuple[list[Runner], Commitments]:
    """Reserve room for one job, and return the fewest runners that must go for it.

    `so_far` counts none of the spare runners, and neither does the result.
    """
    leaving, staying = [], []
    for runner in reversed(spare):
        with_runner = replace(so_far, usage=so_far.usage.plus(runner))
        if _find(group, covered, growth, with_runner):
            so_far = with_runner
            staying.append(runner)
        else:
            leaving.append(runner)
    found = _find(group, covered, growth, so_far)
    assert found
    return leaving, replace(so_far, usage=so_far.with_runner(*found).usage.minus(*staying))


def _put_back(spare: list[Runner], usage: FleetUsage) -> tuple[list[Retire], FleetUsage]:
    """Count the spare runners again, but retire any whose next job would not fit in memory."""
    retirements = []
    for runner in reversed(spare):
        if needs := _memory_lacking_for(runner, usage):
            retirements.append(Retire(runner, because("no-room-to-listen", needs=needs)))
        else:
            usage = usage.plus(runner)
    # These runners hold their room until they are gone.
    return retirements, usage.plus(*(retirement.runner for retirement in retirements))


def _memory_lacking_for(runner: Runner, usage: FleetUsage) -> int | None:
    if runner.host not in usage.machines:
        return None
    request = usage.next_request(Placement.of(runner))
    lacks = any(each.limit.resource is Resource.MEMORY for each in usage.ledger.shortfalls(request))
    return (
        request.size.memory_bytes if lacks and request.size.source is SizeSource.LEARNED else None
    )


def _find(
    group: JobGroup, covered: int, growth: Growth, so_far: Commitments
) -> tuple[PoolCandidate, Placement] | None:
    for candidate in (each for each in group.candidates if not each.persistent):
        found = growth.place_for(group, covered, candidate, so_far)
        if isinstance(found, Placement):
            return candidate, found
    return None
