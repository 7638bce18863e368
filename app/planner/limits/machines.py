"""The CPUs, memory and GPUs that jobs are charged against. Hosts on one machine share them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from app.model.host import HostReport, Reading
from app.model.size import JobSize, SizeSource
from app.settings import Host
from app.settings.hosts import equal_shares

_ROUNDING = 1e-6
_LEAST_RESERVE = 10**9
_LEAST_RESERVE_IN_A_CGROUP = 150 * 10**6  # for the daemon; the system is outside


@dataclass(slots=True, eq=False)
class Resource:
    name: Literal["cpus", "memory", "gpus", "jobs"]
    total: float
    used: float = 0.0
    releases: list[tuple[float, float]] = field(default_factory=list)  # when, and how much
    saved_until: float | None = None  # for a job that has waited too long

    def fits(self, amount: float, freed: float = 0.0) -> bool:
        """What is larger than the whole runs alone."""
        used = self.used - freed
        if used + amount <= self.total + _ROUNDING or not amount:
            return True
        return used <= _ROUNDING and self.name != "gpus"

    @property
    def free(self) -> float:
        return max(0.0, self.total - self.used)

    def ready_at(self, amount: float, now: float) -> float:
        """When `amount` should fit. A job whose end is not known could end at any moment."""
        if not self.fits(amount, self.used):
            return math.inf
        at, freed = now, self.used - sum(released for _, released in self.releases)
        for ends_at, released in sorted(self.releases):
            if self.fits(amount, freed):
                break
            at, freed = max(now, ends_at), freed + released
        return at


Charge = list[tuple[Resource, float]]


class MachineRoom:
    def __init__(self, hosts: list[Host], reports: list[HostReport]) -> None:
        readings = [report.reading for report in reports]
        cores = max((each.cpu_limit or each.cores or 0 for each in readings), default=0) or None
        memories = (each.memory_limit_bytes or each.memory_bytes or 0 for each in readings)
        self.largest_memory = max(memories, default=0)
        self._parts: dict[tuple[str, float], Resource] = {}
        cpus = min((host.total_cpus for host in hosts if host.total_cpus), default=cores)
        memory = min((host.total_memory for host in hosts if host.total_memory), default=None)
        self.cpus_are_set = any(host.total_cpus for host in hosts)
        self.shares = equal_shares(hosts, cores)
        self.cpus = Resource("cpus", cpus) if cpus else Resource("jobs", self.shares)
        self.light_cpus = Resource("cpus", cpus or math.inf)
        self.memory = Resource("memory", _total_memory(memory, readings))
        counted = (
            r.foreign_jobs for h, r in zip(hosts, reports, strict=True) if h.count_foreign_jobs
        )
        self.foreign_jobs = max(counted, default=0)
        self.jobs = self.foreign_jobs
        self.reserved = 0  # ephemeral runners that could take a job at any moment
        self.light = 0  # among those jobs and runners
        self.pending_load = 0.0  # how many of the others are too recent to show in the load
        self.pending_light_load = 0.0  # and the CPUs of the light ones that are
        self.pending_disk = 0  # runners whose folders are not yet on the disk
        self.runners_as: Counter[str | None] = Counter()  # By `run_as`, which hosts may share.

    def part(self, name: Literal["cpus", "memory"], total: float) -> Resource:
        """Hosts with the same smaller total are taken to share one cgroup or virtual machine."""
        return self._parts.setdefault((name, total), Resource(name, total))


def _total_memory(setting: int | None, readings: list[Reading]) -> float:
    """The setting replaces the reserve, but cannot lift a limit that holds for every host."""
    if setting:
        return min(setting, max(each.memory_limit_bytes or math.inf for each in readings))
    return max((usable(each) for each in readings if each.memory_bytes), default=math.inf)


def usable(reading: Reading) -> float:
    """Return a host's memory, less a reserve for the system."""

    def less_reserve(total: int | None, least: int) -> float:
        return max(total // 2, total - max(total // 10, least)) if total else math.inf

    return min(
        less_reserve(reading.memory_bytes, _LEAST_RESERVE),
        less_reserve(reading.memory_limit_bytes, _LEAST_RESERVE_IN_A_CGROUP),
    )


class HostRoom:
    """One host's part in its machine."""

    def __init__(self, host: Host, report: HostReport, machine: MachineRoom) -> None:
        self.machine = machine
        self.run_as = host.build.user
        self.jobs, self.reserved, self.runners = machine.foreign_jobs, 0, 0
        self.gpus = None if host.gpu_count is None else Resource("gpus", host.gpu_count)
        self._memories = [machine.memory]
        reading = report.reading
        # An engine in a VM, or a process host in a cgroup, can have less than its neighbours.
        if 0 < (reading.memory_limit_bytes or reading.memory_bytes or 0) < machine.largest_memory:
            self._memories.append(machine.part("memory", usable(reading)))
        self._charges: dict[tuple[JobSize, int | None], Charge] = {}
        self.total_memory = min(memory.total for memory in self._memories)
        self.total_cpus = machine.cpus.total if machine.cpus.name == "cpus" else None
        cpu_share, self._own_cpus = (self.total_cpus or 0) / machine.shares, None
        if (limit := reading.cpu_limit) and limit < machine.cpus.total and not machine.cpus_are_set:
            self._own_cpus = machine.part("cpus", limit)
            cpu_share = min(cpu_share, limit / equal_shares([host], limit))
        self.share = JobSize(
            cpu_share,
            int(self.total_memory // machine.shares) if self.total_memory < math.inf else 0,
            SizeSource.SHARE,
        )

    def is_light(self, size: JobSize) -> bool:
        return size.source is SizeSource.LEARNED and size.cpus < self.share.cpus / 2

    def charge_for(self, size: JobSize, gpus: int | None) -> Charge:
        if (charge := self._charges.get((size, gpus))) is None:
            charge = self._charges[size, gpus] = self._charge_for(size, gpus)
        return charge

    def _charge_for(self, size: JobSize, gpus: int | None) -> Charge:
        """Light jobs' CPUs add up apart from the others', so a lint never waits for a build's."""
        charge: Charge = [(memory, size.memory_bytes) for memory in self._memories]
        cpus = self.machine.light_cpus if self.is_light(size) else self.machine.cpus
        charge.append((cpus, self._cpus_for(size) if self.total_cpus else 1))
        if self._own_cpus and not self.is_light(size):
            charge.append((self._own_cpus, self._cpus_for(size)))
        if self.gpus and (count := min(1, self.gpus.total) if gpus is None else gpus):
            charge.append((self.gpus, count))
        return charge

    def _cpus_for(self, size: JobSize) -> float:
        """A build uses all the cores that it finds, so its mean must not cost the machine slots."""
        overcommits = size.source is SizeSource.LEARNED and not self.machine.cpus_are_set
        return min(size.cpus, self.share.cpus) if overcommits else size.cpus

    def add(self, size: JobSize, gpus: int | None, sign: int, ends_at: float | None = None) -> None:
        for resource, amount in self.charge_for(size, gpus):
            resource.used += sign * amount
            if ends_at is not None:
                resource.releases.append((ends_at, sign * amount))

    @property
    def fullness(self) -> float:
        machine = self.machine
        cpus = (machine.cpus.used + machine.light_cpus.used) / machine.cpus.total
        return max(cpus, *(memory.used / memory.total for memory in self._memories))


def rooms_of(hosts: Mapping[str, Host], reports: Mapping[str, HostReport]) -> dict[str, HostRoom]:
    """Jobs that are not ours are charged already, at an equal share each."""
    together: dict[object, list[str]] = defaultdict(list)
    for name, host in hosts.items():
        together[(name,) if host.machine is None else host.machine].append(name)
    rooms: dict[str, HostRoom] = {}
    for names in together.values():
        machine = MachineRoom([hosts[name] for name in names], [reports[name] for name in names])
        rooms |= {name: HostRoom(hosts[name], reports[name], machine) for name in names}
        whole = max((rooms[name] for name in names), key=lambda room: room.total_memory)
        whole.add(whole.share, 0, machine.foreign_jobs)
    return {name: rooms[name] for name in hosts}
