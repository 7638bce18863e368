"""What the fleet's runners take of every host, pool and target."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple, Self

from app.model.directory import Target
from app.model.runner import Runner, State
from app.model.spec import Lifecycle
from app.planner.ledger import Ledger, Request
from app.planner.limits.machines import Machine
from app.planner.limits.sizes import Placement, Sizer, use_of
from app.planner.snapshot import Snapshot

LOAD_LAG = 60.0  # The one-minute load takes this long to show a new job.
HOLD_NO_PLACE = (State.GONE, State.UNREGISTERED)  # Such a runner does not count in its pool.


class Tally(NamedTuple):
    """Counts of the runners on one host, or on one machine."""

    runners: int = 0  # Adopted runners are left out.
    starting: int = 0
    unpacking: int = 0  # The folders of these runners are not yet on the disk.
    jobs: int = 0
    reserved: int = 0  # These one-job runners could take a job at any moment.
    light: int = 0  # This many of the jobs and the reserved runners are light.
    pending_load: float = 0.0  # This many of the others are too recent to show in the load.
    pending_light_load: float = 0.0  # The light ones that are too recent need this many CPUs.

    def plus(self, other: "Tally") -> "Tally":
        return Tally._make(map(operator.add, self, other))

    def minus(self, other: "Tally") -> "Tally":
        return Tally._make(map(operator.sub, self, other))


def is_presumed_dead(runner: Runner, snapshot: Snapshot) -> bool:
    """A jobless runner on a host that is down must not keep work from other hosts."""
    host = snapshot.hosts.get(runner.host)
    unreachable = host is not None and host.problem is not None and not host.lists_runners
    return unreachable and runner.kind is Lifecycle.EPHEMERAL and runner.running_job_id is None


@dataclass(frozen=True, slots=True)
class FleetUsage:
    now: float
    sizer: Sizer
    machines: Mapping[str, Machine]  # The key is a host's name.
    ledger: Ledger
    tallies: Mapping[str, Tally]  # The key is a host's name.
    by_pool: Mapping[str | None, int] = field(default_factory=dict)
    by_target: Mapping[Target, tuple[Runner, ...]] = field(default_factory=dict)
    jobless: Mapping[Placement, int] = field(default_factory=dict)  # Their jobs are not known.

    @classmethod
    def of(cls, snapshot: Snapshot, sizer: Sizer, machines: Mapping[str, Machine]) -> Self:
        distinct = {next(iter(each.capacities)): each for each in machines.values()}.values()
        foreign = (m.foreign_request() for m in distinct for _ in range(m.foreign_jobs))
        tallies = dict.fromkeys(machines, Tally())
        empty = cls(snapshot.now, sizer, machines, Ledger().plus(*foreign), tallies)
        return empty.plus(*(r for r in snapshot.runners if not is_presumed_dead(r, snapshot)))

    def sized_by(self, sizer: Sizer) -> Self:
        """Keep the runners that are counted, and charge further ones by another snapshot."""
        return replace(self, now=sizer.snapshot.now, sizer=sizer)

    def runners(self) -> Iterator[Runner]:
        return (runner for runners in self.by_target.values() for runner in runners)

    def runners_of(self, target: Target) -> tuple[Runner, ...]:
        return self.by_target.get(target, ())

    def machine_tally(self, host: str) -> Tally:
        machine = self.machines[host]
        total = reduce(Tally.plus, [self.tallies[name] for name in machine.capacities])
        return total.plus(Tally(jobs=machine.foreign_jobs)) if machine.foreign_jobs else total

    def next_request(self, placement: Placement) -> Request:
        """Return what one more runner with this placement would be charged."""
        size = self.sizer.nth_size(placement, self.jobless.get(placement, 0))
        return self.sizer.capacities[placement.host].request(size, self.sizer.gpus(placement.pool))

    def request_of(self, runner: Runner, nth: int | None = None) -> Request:
        """Charge a runner for its job, or for the `nth` largest job that it could get."""
        sizer, gpus = self.sizer, runner.spec.build.gpus
        size = sizer.job_size(runner) if nth is None else sizer.nth_size(Placement.of(runner), nth)
        gpus = sizer.gpus(runner.pool) if gpus is None else gpus
        use = use_of(runner, sizer.snapshot) if runner.state is State.BUSY else None
        return sizer.capacities[runner.host].request(size, gpus, use)

    def plus(self, *runners: Runner) -> Self:
        by_target = dict(self.by_target)
        for runner in runners:
            if runner.state not in HOLD_NO_PLACE:
                by_target[runner.target] = (*by_target.get(runner.target, ()), runner)
        return self._counted(runners, 1, by_target)

    def minus(self, *runners: Runner) -> Self:
        by_target = dict(self.by_target)
        for runner in runners:
            if others := tuple(r for r in by_target.pop(runner.target) if r is not runner):
                by_target[runner.target] = others
        return self._counted(runners, -1, by_target)

    def _counted(
        self, runners: Iterable[Runner], sign: int, by_target: Mapping[Target, tuple[Runner, ...]]
    ) -> Self:
        by_pool, jobless, requests = dict(self.by_pool), dict(self.jobless), []
        tallies, count = dict(self.tallies), Tally.plus if sign > 0 else Tally.minus
        for runner in runners:
            if runner.state not in HOLD_NO_PLACE:
                by_pool[runner.pool] = by_pool.get(runner.pool, 0) + sign
            if runner.host not in self.machines or runner.state is State.GONE:
                continue
            request = None
            if (runner.state is State.BUSY and runner.job_id) or self.sizer.job_of(runner):
                request = self.request_of(runner)
            elif runner.state is State.BUSY or runner.kind is Lifecycle.EPHEMERAL:
                before = jobless.get(placement := Placement.of(runner), 0)
                jobless[placement] = before + sign
                request = self.request_of(runner, min(before, before + sign))
            requests += [request] if request else []
            tallies[runner.host] = count(tallies[runner.host], self._tally_of(runner, request))
        ledger = self.ledger.plus(*requests) if sign > 0 else self.ledger.minus(*requests)
        return type(self)(
            self.now, self.sizer, self.machines, ledger, tallies, by_pool, by_target, jobless
        )

    def _tally_of(self, runner: Runner, request: Request | None) -> Tally:
        state = runner.state
        is_busy, is_unpacking = state is State.BUSY, state is State.REGISTERING
        counts = (
            runner.kind is not Lifecycle.ADOPTED,
            is_unpacking or state is State.STARTING,
            is_unpacking,
        )
        if request is None:
            return Tally(*counts)
        age = self.now - (runner.state_since if is_busy else runner.created_at)
        pending = min(1.0, max(0.0, 1 - age / LOAD_LAG))
        if self.sizer.capacities[runner.host].is_light(request.size):
            return Tally(*counts, is_busy, not is_busy, 1, 0, pending * request.size.cpus)
        return Tally(*counts, is_busy, not is_busy, 0, pending)
