"""Works out what the job hooks cannot see: a machine's containers, and its jobs' real usage."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from app.model.runner import State
from app.model.size import UNKNOWN, Profile
from app.planner.hook_queue import size_on, without_a_slot
from app.planner.ledger import Capacity, Ledger, Request, Resource, Use
from app.planner.limits.sizes import use_of
from app.planner.result import Plan
from app.planner.snapshot import Snapshot
from app.settings import Settings

# Measured figures are rounded down to these steps, since each change causes a write.
_MEMORY_STEP = 100 * 10**6
_CPU_STEP = 0.25


class OutsideUse(NamedTuple):
    """The hooks add the first four figures to their slots. Small jobs may borrow the last two."""

    jobs: int = 0
    millicpus: int = 0
    megabytes: int = 0
    light_millicpus: int = 0
    spare_millicpus: int = 0
    spare_megabytes: int = 0

    def text(self, expiry: float) -> str:
        """Format the file `outside`. A hook from before an upgrade reads only the first line."""
        return (
            f"jobs={self.jobs} cpus={self.millicpus} memory={self.megabytes} until={expiry:.0f}\n"
            f"light={self.light_millicpus} spare_cpus={self.spare_millicpus} "
            f"spare_memory={self.spare_megabytes}\n"
        )

    def ledger(self, capacity: Capacity) -> Ledger:
        used = {
            Resource.JOBS: self.jobs,
            Resource.CPUS: self.millicpus / 1000,
            Resource.LIGHT_CPUS: self.light_millicpus / 1000,
            Resource.MEMORY: self.megabytes * 10**6,
        }
        spare = {
            Resource.CPUS: self.spare_millicpus / 1000,
            Resource.MEMORY: self.spare_megabytes * 10**6,
        }
        return Ledger(
            {limit: used.get(limit.resource, 0) for limit in capacity.limits},
            {limit: spare.get(limit.resource, 0) for limit in capacity.limits},
        )


def outside_use(
    plan: Plan,
    snapshot: Snapshot,
    settings: Settings,
    machine: str,
    capacity: Capacity,
    held: Container[int | None],
) -> OutsideUse:
    """Return the usage that a machine's slots do not show.

    `held` has the ids of the jobs that the hooks hold, which use nothing yet.
    """
    hosts = {name: host for name, host in settings.hosts.items() if host.machine == machine}
    busy = [r for r in snapshot.runners if r.state is State.BUSY and r.host in hosts]
    profiles = _profiles(snapshot, {runner.job_id for runner in busy})
    containers, requests, excess = [], _foreign_jobs(snapshot, hosts, capacity), 0
    for runner in (runner for runner in busy if runner.job_id is None or runner.job_id not in held):
        size = size_on(capacity, runner, profiles.get(runner.job_id, UNKNOWN), settings)
        requests.append(measured := capacity.request(size, use=use_of(runner, snapshot)))
        excess += (measured.size.memory_bytes - size.memory_bytes) // _MEMORY_STEP * _MEMORY_STEP
        if not hosts[runner.host].runs_job_hooks:
            containers.append(without_a_slot(capacity.request(size)))
    used = {limit.resource: n for limit, n in Ledger().plus(*containers).used.items()}
    unused = {limit.resource: n for limit, n in Ledger().plus(*requests).unused.items()}
    reserve = max((plan.hosts[n].memory_overcommit for n in hosts if n in plan.hosts), default=0)
    spare_memory = min(reserve, unused.get(Resource.MEMORY, 0)) // _MEMORY_STEP * _MEMORY_STEP
    return OutsideUse(
        jobs=len(containers),
        millicpus=round(used.get(Resource.CPUS, 0) * 1000),
        megabytes=round((used.get(Resource.MEMORY, 0) + excess) / 10**6),
        light_millicpus=round(used.get(Resource.LIGHT_CPUS, 0) * 1000),
        spare_millicpus=round(unused.get(Resource.CPUS, 0) // _CPU_STEP * _CPU_STEP * 1000),
        spare_megabytes=round(spare_memory / 10**6),
    )


def _profiles(snapshot: Snapshot, job_ids: Container[int | None]) -> dict[int | None, Profile]:
    return {job.id: snapshot.profile_of(job) for job in snapshot.jobs if job.id in job_ids}


def _foreign_jobs(snapshot: Snapshot, hosts: Iterable[str], capacity: Capacity) -> list[Request]:
    count = max((snapshot.host(name).report.foreign_jobs for name in hosts), default=0)
    return [capacity.request(capacity.share, use=Use())] * count
