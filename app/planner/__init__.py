"""`plan(snapshot, settings)` decides what to start and stop, and says why each job waits.

It does no I/O and reads no clock. Live runs, dry runs and replays all use it. Each stage takes
values and returns values; only `Timers` collects, so that the plan can say when to plan again.
"""

from dataclasses import replace

from app.model.runner import State
from app.planner.allocation import Allocation, allocate
from app.planner.explain import deficits_of, explain
from app.planner.giving_way import make_way, spare_runners
from app.planner.job_sizes import JobSizes
from app.planner.limits.gate import Gate
from app.planner.limits.growth import Commitments, Growth
from app.planner.limits.machines import machines_of
from app.planner.limits.pacing import Pacer
from app.planner.limits.sizes import Sizer
from app.planner.limits.usage import FleetUsage
from app.planner.minimums import keep_warm, minimums_of
from app.planner.order import Order, sizes_differ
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

__all__ = ["Plan", "Planner", "Snapshot", "plan"]


def plan(snapshot: Snapshot, settings: Settings) -> Plan:
    return Planner(snapshot, settings).plan(snapshot)


class Planner:
    """Makes plans for snapshots that have the same repos, hosts and profiles as its first one."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self.settings = settings
        self.router = Router(snapshot, settings)
        self.machines = machines_of(settings.hosts, snapshot)
        self.sizes_differ = sizes_differ(snapshot, settings)

    def plan(self, snapshot: Snapshot, counted: FleetUsage | None = None) -> Plan:
        """A replay passes the usage of its running jobs as `counted`, since it has that sum."""
        settings, catalog, timers = self.settings, self.router.catalog, Timers(snapshot.now)
        is_live = settings.autoscale == "live"

        # Work out the fleet's usage, and which waiting jobs the existing runners will take.
        gate, sizer = Gate(snapshot, settings), Sizer(snapshot, settings, self.machines)
        if counted is None:
            usage = FleetUsage.of(snapshot, sizer, self.machines)
        else:
            others = (runner for runner in snapshot.runners if runner.state is not State.BUSY)
            usage = counted.sized_by(sizer).plus(*others)
        supply = Supply(snapshot, gate.down)
        minimums = minimums_of(snapshot, settings, self.router, timers)
        groups = group_jobs(snapshot, self.router, supply)
        groups, withholdings = split_withheld(groups, snapshot, supply, timers)
        coming, covering = cover(groups, snapshot, supply)
        retirements = idle_too_long(snapshot, settings, supply, groups, covering, minimums, timers)

        # Room goes to waiting jobs, then to the jobs that GitHub withholds, and last to minimums.
        growth = Growth(snapshot, gate, usage, groups, timers)
        order = Order(snapshot, settings, timers, self.sizes_differ)
        done = Allocation(Commitments(usage, Pacer.of(snapshot, timers)), coming)
        waiting, withheld = [g for g in groups if not g.withheld], [g for g in groups if g.withheld]
        done = allocate(waiting, done, growth, order, settings.autoscale)
        if is_live:
            retiring = {retirement.runner.key for retirement in retirements}
            spare = spare_runners(snapshot, covering, retiring, gate, timers)
            giving_way, done = make_way(done, spare, retiring, growth)
            retirements += giving_way
        done = allocate(withheld, done, growth, order, settings.autoscale)
        warm_launches, warm_deficits, so_far = keep_warm(
            minimums, catalog, growth, done.commitments
        )
        unused = unused_persistent(snapshot, settings, minimums, so_far.pacer, timers)

        pacer = so_far.pacer.after_sweep() if unused else so_far.pacer
        return Plan(
            launches=[*done.launches, *warm_launches],
            retirements=retirements + unused,
            restarts=stalled(groups, supply, timers),
            deficits=deficits_of(groups, done) + warm_deficits,
            waits=explain(groups, done, supply, catalog, snapshot, timers),
            sizes=JobSizes(snapshot, groups, sizer),
            sizer=sizer,
            hosts=gate.summaries(usage),
            queued=sum(len(group.jobs) for group in groups if group.is_demand),
            state=replace(pacer.state() if is_live else pacer.before, withholdings=withholdings),
            review_at=timers.next_at,
        )
