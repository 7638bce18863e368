"""Which of the jobs that the job hooks hold may start. hooks/queue.sh follows the same rules."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from app.model.runner import Runner
from app.model.size import JobSize, Profile, SizeSource
from app.planner.ledger import Capacity, Ledger, Limit, Request, Resource, Shortfall
from app.planner.limits.sizes import declared_by
from app.planner.order import AGING
from app.planner.result import HostSummary
from app.settings import Settings
from app.settings.hosts import THIS_MACHINE

_OVERTAKE_LIMIT = 300  # A machine with no host in the settings uses this `overtake_limit`.


@dataclass(frozen=True, slots=True)
class AdmissionLimits:
    """The fields are in the order in which hooks/slots.sh reads them."""

    mode: str
    limit: int  # This many jobs of unknown size run at once, each with an equal share.
    max_wait: int
    slot_ttl: int
    is_hard: bool = True  # If so, `limit` also holds for jobs that fit by size.
    ceiling: int = 0  # This is the sum for the hosts whose jobs take slots, if each has a ceiling.
    overtake_limit: int = _OVERTAKE_LIMIT
    top_priority: int = 0

    @classmethod
    def of(cls, settings: Settings, machine: str = THIS_MACHINE, cores: int | None = None) -> Self:
        admission = settings.admission
        hosts = settings.hosts_on(machine)
        ceilings = [h.ceiling for h in hosts if h.runs_job_hooks and not admission.max_concurrent]
        return cls(
            admission.mode,
            admission.max_concurrent or settings.ceiling_on(machine, cores),
            round(admission.max_wait),
            round(admission.slot_ttl),
            is_hard=bool(admission.max_concurrent),
            ceiling=sum(filter(None, ceilings)) if all(ceilings) else 0,
            overtake_limit=round(min((h.overtake_limit for h in hosts), default=_OVERTAKE_LIMIT)),
            top_priority=max([0, *(rule.priority for rule in settings.priorities)]),
        )

    @property
    def most_jobs(self) -> int | None:
        """This is None if as many jobs may run as fit by size."""
        return self.limit if self.is_hard else self.ceiling or None


class MachineSize(NamedTuple):
    """The units are thousandths of a CPU and megabytes, since a shell has only whole numbers."""

    millicpus: int
    megabytes: int
    cpus_are_set: bool = False

    @classmethod
    def of(cls, hosts: Mapping[str, HostSummary], settings: Settings, machine: str) -> Self | None:
        """Return None until a host on that machine has been measured."""
        cpus_are_set = any(host.total_cpus for host in settings.hosts_on(machine))
        for name, host in settings.hosts.items():
            known = hosts.get(name)
            if host.machine == machine and known and known.total_cpus and known.total_memory_bytes:
                megabytes = round(known.total_memory_bytes / 10**6)
                return cls(round(known.total_cpus * 1000), megabytes, cpus_are_set)
        return None


def hook_capacity(limits: AdmissionLimits, size: MachineSize | None) -> Capacity:
    """Return a machine's limits as its hooks see them. The daemon caps each loan by itself."""
    counts = [Limit(Resource.CEILING, limits.ceiling)] if limits.ceiling else []
    if limits.is_hard or size is None:
        counts.append(Limit(Resource.JOBS, limits.limit))
    if size is None:
        return Capacity(tuple(counts), JobSize(0, 0, SizeSource.SHARE))
    cpus = size.millicpus / 1000
    sized = (
        Limit(Resource.MEMORY, size.megabytes * 10**6, overcommit=math.inf),
        Limit(Resource.CPUS, cpus, overcommit=math.inf),
        Limit(Resource.LIGHT_CPUS, cpus),
    )
    cpu_share, memory_share = size.millicpus // limits.limit, size.megabytes // limits.limit
    share = JobSize(cpu_share / 1000, memory_share * 10**6, SizeSource.SHARE)
    return Capacity((*counts, *sized), share, size.cpus_are_set)


def size_on(capacity: Capacity, runner: Runner, profile: Profile, settings: Settings) -> JobSize:
    """Return the size that the hooks give a job with this profile on this runner."""
    of_host, of_pool = settings.hosts[runner.host].build, settings.pools.get(runner.pool or "")
    return capacity.size_of(profile, declared_by(of_host), declared_by(of_pool))


def without_a_slot(request: Request) -> Request:
    """A job in a container or a VM uses the machine, but no ceiling of the hooks' hosts."""
    amounts = request.amounts.items()
    return request._replace(
        amounts={k: n for k, n in amounts if k.resource is not Resource.CEILING}
    )


class Waiter(NamedTuple):
    key: str
    request: Request
    priority: int
    waited: float


class HookVerdict(NamedTuple):
    key: str
    shortfalls: list[Shortfall]  # These limits bind even if no other held job starts first.
    may_start: bool


def serve(
    line: Iterable[Waiter], running: Ledger, limits: AdmissionLimits
) -> Iterator[HookVerdict]:
    """Judge the held jobs, which are given in the order of their arrival. The next is first.

    Other jobs may pass a job that does not fit, until that job has waited too long.
    """

    def urgency(waiter: Waiter) -> float:
        return min(waiter.priority + waiter.waited // AGING, limits.top_priority)

    ledger, saved = running, set[Limit]()
    for key, request, _, waited in sorted(line, key=urgency, reverse=True):
        lacking = ledger.shortfalls(request)
        if may_start := not lacking and saved.isdisjoint(request.amounts):
            ledger = ledger.plus(request)
        elif waited >= limits.overtake_limit:
            saved.update(shortfall.limit for shortfall in lacking)
        yield HookVerdict(key, running.shortfalls(request), may_start)
