"""`plan(snapshot, settings)`: matching, gates, shares and causes. No I/O and no clock.

Live runs, dry runs and what-if all call this one function.
"""

from dataclasses import replace

from app.planner.cover import cover
from app.planner.explain import deficits_of, explain
from app.planner.gate import Room
from app.planner.giving_way import make_way
from app.planner.growth import Growth
from app.planner.holds import split_held
from app.planner.lanes import lanes_of
from app.planner.pacing import Pacer
from app.planner.placement import Placer
from app.planner.result import Plan
from app.planner.retirement import idle_too_long, must_go, unused_persistent
from app.planner.snapshot import Snapshot
from app.planner.supply import Supply
from app.planner.timers import Timers
from app.planner.trust import Router
from app.planner.vacancy import Vacancies
from app.planner.warm import floors_of
from app.settings import Settings

__all__ = ["Plan", "Snapshot", "plan"]


def plan(snapshot: Snapshot, settings: Settings) -> Plan:
    timers = Timers(snapshot.now)
    router = Router(snapshot, settings)
    room = Room(snapshot, settings)
    hosts = room.loads()
    floors = floors_of(snapshot, settings, router, timers)

    retirements = must_go(snapshot, router.catalog)
    supply = Supply(snapshot, hosts, leaving={retire.runner.name for retire in retirements})
    lanes, holds = split_held(lanes_of(snapshot, router, supply), snapshot, supply, timers)
    covering = cover(lanes, snapshot, supply)
    retirements += idle_too_long(snapshot, settings, supply, lanes, covering, floors, timers)

    live, pacer = settings.autoscale == "live", Pacer(snapshot.memory, timers)
    growth = Growth(snapshot, Vacancies(snapshot, room, timers), pacer, lanes)
    placer = Placer(growth, settings.autoscale)
    placer.share_out([lane for lane in lanes if not lane.held])
    if live:
        retirements += make_way(lanes, covering, retirements, growth, timers)
    placer.share_out([lane for lane in lanes if lane.held])
    warm_deficits = placer.keep_warm(floors, router.catalog)
    retirements += unused_persistent(snapshot, settings, floors, pacer, timers)

    memory = pacer.memory() if live else snapshot.memory
    return Plan(
        launches=placer.launches,
        retirements=retirements,
        deficits=deficits_of(lanes) + warm_deficits,
        waits=explain(lanes, supply, router.catalog),
        hosts=hosts,
        queued=sum(len(lane.jobs) for lane in lanes if lane.is_demand),
        memory=replace(memory, holds=holds),
        review_at=timers.next_at,
    )
