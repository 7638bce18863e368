"""The limits of each host, from its settings and its readings. Hosts on one machine share them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from app.model.host import HostReport, Reading
from app.model.size import JobSize, SizeSource
from app.planner.ledger import Capacity, Limit, Request, Resource, Use
from app.planner.snapshot import Snapshot
from app.settings import Host
from app.settings.hosts import equal_shares

_LEAST_RESERVE = 10**9
# A cgroup needs a reserve only for the daemon, since the system runs outside it.
_LEAST_RESERVE_IN_A_CGROUP = 150 * 10**6


@dataclass(frozen=True, slots=True)
class Machine:
    capacities: Mapping[str, Capacity]  # The key is a host's name.
    shares: int  # This many jobs of unknown size fit at once.
    foreign_jobs: int  # This many jobs run on runners that we neither started nor adopted.
    limits: Mapping[Resource, Limit]  # These limits apply to all the machine's hosts together.

    def foreign_request(self) -> Request:
        """Charge a foreign job one share of the machine, and a place under each host's ceiling."""
        capacities = self.capacities.values()
        ceilings = (n for c in capacities for n in c.limits if n.resource is Resource.CEILING)
        share = max((capacity.share for capacity in capacities), key=lambda size: size.memory_bytes)
        return Capacity((*ceilings, *self.limits.values()), share).request(share, use=Use())


def machines_of(hosts: Mapping[str, Host], snapshot: Snapshot) -> dict[str, Machine]:
    """Return the machine of each host, by the host's name."""
    reports = {name: snapshot.host(name).report for name in hosts}
    together: dict[object, dict[str, Host]] = defaultdict(dict)
    for name, host in hosts.items():
        together[(name,) if host.machine is None else host.machine][name] = host
    machines = [_machine(neighbours, reports) for neighbours in together.values()]
    return {name: machine for machine in machines for name in machine.capacities}


def _machine(hosts: Mapping[str, Host], reports: Mapping[str, HostReport]) -> Machine:
    readings = {name: reports[name].reading for name in hosts}
    cores = max(each.cpu_limit or each.cores or 0 for each in readings.values())
    cpu_setting = _least(host.total_cpus for host in hosts.values())
    cpus, shares = cpu_setting or cores, equal_shares(hosts.values(), cores or None)
    largest = max(readings.values(), key=_memory_of)
    memory = _memory_limit(_least(host.total_memory for host in hosts.values()), readings.values())
    whole = (*memory, *(_cpu_limits(cpus) if cpus else (Limit(Resource.JOBS, shares),)))
    # Hosts with the same smaller total are taken to share one cgroup or virtual machine.
    memory_parts: dict[int, tuple[Limit, ...]] = {}
    cpu_part = cache(_cpu_limits)

    capacities = {}
    for name, host in hosts.items():
        reading, cpu_share = readings[name], cpus / shares
        limits = [Limit(Resource.CEILING, host.ceiling), *whole] if host.ceiling else [*whole]
        if 0 < _memory_of(reading) < _memory_of(largest):
            limits += memory_parts.setdefault(_memory_of(reading), _memory_limit(None, [reading]))
        if not cpu_setting and (own := reading.cpu_limit) and own < cpus:
            limits += cpu_part(own)
            cpu_share = min(cpu_share, own / equal_shares([host], own))
        if host.gpu_count is not None:
            limits.append(Limit(Resource.GPUS, host.gpu_count))
        own_memory = _least(each.total for each in limits if each.resource is Resource.MEMORY)
        share = JobSize(cpu_share, int((own_memory or 0) // shares), SizeSource.SHARE)
        capacities[name] = Capacity(tuple(limits), share, cpus_are_set=bool(cpu_setting))
    counted = (reports[n].foreign_jobs for n, host in hosts.items() if host.count_foreign_jobs)
    return Machine(capacities, shares, max(counted, default=0), {n.resource: n for n in whole})


def _least(figures: Iterable[float | None]) -> float | None:
    return min(filter(None, figures), default=None)


def _cpu_limits(cpus: float) -> tuple[Limit, ...]:
    """Jobs only slow down when CPUs are short, so any idle CPU may be lent."""
    return Limit(Resource.CPUS, cpus, overcommit=math.inf), Limit(Resource.LIGHT_CPUS, cpus)


def _memory_of(reading: Reading) -> int:
    return reading.memory_limit_bytes or reading.memory_bytes or 0


def _memory_limit(setting: float | None, readings: Iterable[Reading]) -> tuple[Limit, ...]:
    """Return the memory limit. `total_memory` replaces the default, but not a cgroup's limit."""
    reading = max(readings, key=_memory_of)
    if not setting and not reading.memory_bytes:
        return ()
    total = min(setting, reading.memory_limit_bytes or math.inf) if setting else usable(reading)
    # Only the reserve is ever lent, and only as much of it as is free at the moment.
    reserve = min(
        _memory_of(reading) - total, _reserve(total, _LEAST_RESERVE) if setting else total
    )
    free = (reading.memory_free_percent or 0) / 100 * _memory_of(reading)
    return (Limit(Resource.MEMORY, total, overcommit=max(0.0, min(reserve, free))),)


def _reserve(total: float, least: int) -> float:
    return min(total - total // 2, max(total // 10, least))


def usable(reading: Reading) -> float:
    """Return a host's memory, less a reserve for the system."""
    totals = (
        (reading.memory_bytes, _LEAST_RESERVE),
        (reading.memory_limit_bytes, _LEAST_RESERVE_IN_A_CGROUP),
    )
    return min((n - _reserve(n, least) for n, least in totals if n), default=math.inf)
