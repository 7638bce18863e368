"""Which of a pool's hosts takes one more runner, or why none does."""

import math
from collections.abc import Mapping

from app.model.directory import Target
from app.model.host import HostReport
from app.model.reason import Reason, because
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.launch_spec import cache_key
from app.planner.ledger import Request, Resource
from app.planner.limits.codes import EVERY_HOST, NEEDS_A_PERSON, HostLimit
from app.planner.limits.disks import free_disk
from app.planner.limits.failures import LaunchFailures
from app.planner.limits.gate import Gate, lack_of_room
from app.planner.limits.saved_room import RunningJobs, SavedRoom
from app.planner.limits.sizes import Placement
from app.planner.limits.usage import FleetUsage
from app.planner.result import Cause, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import PoolCandidate
from app.planner.snapshot import Snapshot
from app.settings import Pool

TRIAL_RUNNERS = 8
# When hosts refuse for different causes, the first of these is the job's cause.
_MOST_TELLING = (Cause.STARTING, Cause.LAUNCH_FAILING, Cause.HOST_LIMIT, Cause.HOST_DOWN)


class HostChooser:
    def __init__(
        self, snapshot: Snapshot, gate: Gate, failures: LaunchFailures, running: RunningJobs
    ) -> None:
        self._snapshot = snapshot
        self._gate = gate
        self._failures = failures
        self._running = running

    def choose(
        self,
        candidate: PoolCandidate,
        target: Target,
        group: JobGroup | None,
        usage: FleetUsage,
        saved: SavedRoom,
        waive_headroom: bool = False,
    ) -> Placement | Wait:
        """Place a runner for `group`, or for any job. A waiver needs only the disk for a folder."""
        possible, waits = [], []
        for placement, request in self._requests(candidate, target, group, usage).items():
            host = placement.host
            if wait := self._why_unusable(candidate.name, host, usage):
                waits.append(wait)
                continue
            if waive_headroom:
                shortages = _no_disk(host, self._gate.reports[host])
            else:
                shortages = self._shortages(placement, request, group, usage, saved)
            if shortages:
                waits.append(_no_room(candidate.name, host, shortages))
            elif progress := self._gate.reports[host].preparing:
                reason = because("host-preparing", host=host, progress=progress)
                waits.append(Wait(Cause.STARTING, reason, candidate.name))
            else:
                possible.append(placement)
        if not possible:
            return _joined(waits)
        best = min(possible, key=lambda placement: self._rank(candidate.pool, placement, usage))
        return self._trial_wait(best, usage) or best

    def save_room(
        self, candidate: PoolCandidate, group: JobGroup, usage: FleetUsage, saved: SavedRoom
    ) -> SavedRoom:
        """Keep what a group lacks from later jobs, on the host that will have it soonest."""
        if candidate.labels_on.keys() <= saved.hosts:
            return saved
        soonest, best = math.inf, saved
        target = candidate.target(group.repo)
        for placement, request in self._requests(candidate, target, group, usage).items():
            host, lacking = placement.host, [n.limit for n in usage.ledger.shortfalls(request)]
            if (
                lacking
                and host not in saved.hosts
                and all(limit.resource is not Resource.CEILING for limit in lacking)
                and not self._why_unusable(candidate.name, host, usage)
                and not self._gate.closed(host, usage)
                and not self._why_room_is_not_saved(placement, request, group)
                and (ready_at := self._running.ready_at(request)) < soonest
            ):
                soonest, best = ready_at, saved.plus(host, lacking, ready_at)
        return best

    def _requests(
        self, candidate: PoolCandidate, target: Target, group: JobGroup | None, usage: FleetUsage
    ) -> Mapping[Placement, Request]:
        """A job runs alone on a host that is too small for it only if no larger host is up."""
        requests = {}
        for host, labels in candidate.labels_on.items():
            placement = Placement(candidate.name, host, target, labels)
            if group and not candidate.persistent:
                placement = usage.sizer.narrowed(placement, group.labels)
            requests[placement] = usage.next_request(placement)
        if len(requests) == 1:
            return requests
        large_enough = {p: request for p, request in requests.items() if not _is_too_large(request)}
        return requests if all(self._gate.down[p.host] for p in large_enough) else large_enough

    def _why_unusable(self, pool: str, host: str, usage: FleetUsage) -> Wait | None:
        if down := self._gate.down[host]:
            return Wait(Cause.HOST_DOWN, because("host-down", host=host, parts=(down,)), pool)
        return self._failures.on_host(pool, host, usage)

    def _shortages(
        self,
        placement: Placement,
        request: Request,
        group: JobGroup | None,
        usage: FleetUsage,
        saved: SavedRoom,
    ) -> tuple[Reason, ...]:
        host = placement.host
        closed = self._gate.closed(host, usage)
        if lack := lack_of_room(host, request, usage):
            return (*closed, *lack, *self._why_room_is_not_saved(placement, request, group))
        deadline = saved.deadline_for(request)
        if deadline is not None and usage.now + usage.sizer.longest_job(placement) >= deadline:
            return (*closed, because(HostLimit.ROOM_SAVED, host=host))
        return closed

    def _why_room_is_not_saved(
        self, placement: Placement, request: Request, group: JobGroup | None
    ) -> tuple[Reason, ...]:
        """A job that fits the standing runners in its way needs no room, since they can run it."""
        if group is None or not self._is_overdue(group, placement.host):
            return ()
        runners = self._running.in_the_way(request)
        if not runners or any(runner in group.fitting for runner in runners):
            return ()
        host, first = placement.host, runners[0].key
        return (because(HostLimit.ROOM_NOT_SAVED, host=host, runners=len(runners), runner=first),)

    def _is_overdue(self, group: JobGroup, host: str) -> bool:
        waited = self._snapshot.now - self._snapshot.queued_at(group.jobs[0])
        return waited >= self._gate.hosts[host].overtake_limit

    def _rank(self, pool: Pool, placement: Placement, usage: FleetUsage) -> tuple[float, ...]:
        """Hosts of equal rank keep the pool's order."""
        is_cold = not self._holds_caches(pool, placement)
        if pool.placement == "fill":
            return (is_cold,)
        own = usage.tallies[placement.host]
        return round(_fullness(placement.host, usage), 6), is_cold, own.jobs + own.reserved

    def _holds_caches(self, pool: Pool, placement: Placement) -> bool:
        if not (caches := self._gate.reports[placement.host].caches):
            return False
        spec = RunnerSpec(
            Lifecycle(pool.lifecycle), placement.target, placement.labels, trust=pool.trust
        )
        return cache_key(placement.pool or "", spec, self._snapshot.directory) in caches

    def _trial_wait(self, placement: Placement, usage: FleetUsage) -> Wait | None:
        """A few runners try a host first, so that a large matrix does not all fail there."""
        host = placement.host
        if not self._snapshot.host(host).untried or usage.tallies[host].starting < TRIAL_RUNNERS:
            return None
        reason = because("host-on-trial", host=host, runners=TRIAL_RUNNERS)
        return Wait(Cause.STARTING, reason, placement.pool)


def _is_too_large(request: Request) -> bool:
    amounts = request.amounts.items()
    return any(limit.resource is Resource.MEMORY and n > limit.total for limit, n in amounts)


def _fullness(host: str, usage: FleetUsage) -> float:
    """Return the larger of the fractions of a host's memory and CPUs that are taken."""
    used, limits = usage.ledger.used, usage.sizer.capacities[host].limits
    memory = (used.get(n, 0) / n.total for n in limits if n.resource is Resource.MEMORY)
    others = (n for n in usage.machines[host].limits.values() if n.resource is not Resource.MEMORY)
    return max([sum(used.get(n, 0) / n.total for n in others), *memory])


def _no_room(pool: str, host: str, shortages: tuple[Reason, ...]) -> Wait:
    is_blocked = any(reason.code in NEEDS_A_PERSON for reason in shortages)
    reason = because("host-blocked" if is_blocked else "host-full", host=host, parts=shortages)
    return Wait(Cause.HOST_LIMIT, reason, pool)


def _joined(waits: list[Wait]) -> Wait:
    first, *others = sorted(waits, key=lambda wait: _MOST_TELLING.index(wait.cause))
    parts = tuple(wait.reason for wait in (first, *others))
    return first._replace(reason=because(EVERY_HOST, parts=parts)) if others else first


def _no_disk(host: str, report: HostReport) -> tuple[Reason, ...]:
    """Say so if the disk has no room even for the runner's own folder."""
    free, needed = free_disk(report), report.runner_size
    if free >= needed:
        return ()
    return (because(HostLimit.NO_DISK_FOR_ONE, host=host, free=free, limit=needed),)
