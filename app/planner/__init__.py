"""`plan(snapshot, settings)`: matching, gates, shares and causes. No I/O and no clock.

Live runs, dry runs and what-if all call this one function.
"""

from dataclasses import replace

from app.planner.cover import cover
from app.planner.explain import deficits_of, explain
from app.planner.gate import Room
from app.planner.holds import split_held
from app.planner.lanes import lanes_of
from app.planner.placement import Placer
from app.planner.result import Plan
from app.planner.retirement import idle_too_long, must_go, unused_persistent
from app.planner.snapshot import Snapshot
from app.planner.supply import Supply
from app.planner.timers import Timers
from app.planner.trust import Router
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

    placer = Placer(snapshot, settings, room, supply, timers)
    placer.share_out([lane for lane in lanes if not lane.held])
    retirements += placer.make_way(lanes, covering, retirements)
    placer.share_out([lane for lane in lanes if lane.held])
    placer.keep_warm(floors, router)
    shrinking = unused_persistent(snapshot, settings, floors, placer.pacer, timers)

    memory = placer.pacer.memory() if settings.autoscale == "live" else snapshot.memory
    return Plan(
        launches=placer.launches,
        retirements=retirements + shrinking,
        deficits=deficits_of(lanes) + placer.warm_deficits,
        waits=explain(lanes, supply, router.catalog),
        hosts=hosts,
        queued=sum(len(lane.jobs) for lane in lanes if lane.is_demand),
        memory=replace(memory, holds=holds),
        review_at=timers.next_at,
    )
