"""`plan(snapshot, settings)`: matching, gates, shares and causes. No I/O and no clock.

Live runs, dry runs and what-if all call this one function.
"""

from dataclasses import replace

from app.planner.explain import deficits_of, explain
from app.planner.giving_way import make_way
from app.planner.job_sizes import JobSizes
from app.planner.limits.gate import HostUsage
from app.planner.limits.growth import Growth
from app.planner.limits.pacing import Pacer
from app.planner.limits.pools import PoolLimits
from app.planner.minimums import minimums_of
from app.planner.order import Order
from app.planner.placement import Placer
from app.planner.result import Plan
from app.planner.retirement import idle_too_long, stalled, unused_persistent
from app.planner.routing.cover import cover
from app.planner.routing.job_groups import group_jobs
from app.planner.routing.supply import Supply
from app.planner.routing.trust import Router
from app.planner.routing.withheld import split_withheld
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Settings

__all__ = ["Plan", "Snapshot", "plan"]


def plan(snapshot: Snapshot, settings: Settings) -> Plan:
    timers = Timers(snapshot.now)
    router = Router(snapshot, settings)
    host_usage = HostUsage(snapshot, settings)
    hosts = host_usage.loads()
    minimums = minimums_of(snapshot, settings, router, timers)

    supply = Supply(snapshot, hosts)
    groups, withholdings = split_withheld(
        group_jobs(snapshot, router, supply), snapshot, supply, timers
    )
    covering = cover(groups, snapshot, supply)
    retirements = idle_too_long(snapshot, settings, supply, groups, covering, minimums, timers)

    live, pacer = settings.autoscale == "live", Pacer(snapshot, timers)
    growth = Growth(snapshot, PoolLimits(snapshot, host_usage, timers), pacer, groups)
    placer = Placer(growth, Order(snapshot, settings, timers), settings.autoscale)
    placer.share_out([group for group in groups if not group.withheld])
    if live:
        retirements += make_way(groups, covering, retirements, growth, timers)
    if withholdings:
        placer.share_out([group for group in groups if group.withheld])
    warm_deficits = placer.keep_warm(minimums, router.catalog)
    retirements += unused_persistent(snapshot, settings, minimums, pacer, timers)

    state = pacer.state() if live else pacer.before
    if withholdings != state.withholdings:
        state = replace(state, withholdings=withholdings)
    return Plan(
        launches=placer.launches,
        retirements=retirements,
        restarts=stalled(groups, supply, timers),
        deficits=deficits_of(groups) + warm_deficits,
        waits=explain(groups, supply, router.catalog, host_usage.sizer, snapshot, timers),
        sizes=JobSizes(snapshot, groups, host_usage.sizer),
        sizer=host_usage.sizer,
        hosts=hosts,
        queued=sum(len(group.jobs) for group in groups if group.is_demand),
        state=state,
        review_at=timers.next_at,
    )
