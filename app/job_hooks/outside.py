"""What uses a machine beyond the job hooks' slots: containers, and jobs over their size."""

from typing import NamedTuple

from app.job_hooks.policy import Amounts
from app.model.instance import Activity
from app.model.runner import State
from app.planner.result import Plan
from app.planner.snapshot import Snapshot
from app.settings import Settings

_STEP = 100  # megabytes; memory in use never stays the same, and each change is a write


class OutsideUse(NamedTuple):
    jobs: int = 0
    millicpus: int = 0
    megabytes: int = 0

    def text(self, expiry: float) -> str:
        return (
            f"jobs={self.jobs} cpus={self.millicpus} memory={self.megabytes} until={expiry:.0f}\n"
        )


def machine_total(plan: Plan, settings: Settings, machine: str) -> Amounts | None:
    """None until a host on that machine has been measured."""
    loads = (plan.hosts.get(name) for name, h in settings.hosts.items() if h.machine == machine)
    measured = (
        Amounts.of(load.total_cpus, load.total_memory_bytes)
        for load in loads
        if load and load.total_cpus and load.total_memory_bytes
    )
    return max(measured, default=None)


def outside_use(
    plan: Plan, snapshot: Snapshot, settings: Settings, machine: str, limit: int
) -> OutsideUse:
    total = machine_total(plan, settings, machine) or Amounts()
    share = Amounts(total.millicpus // limit, total.megabytes // limit)
    jobs = millicpus = megabytes = 0
    for runner in snapshot.runners:
        host = settings.hosts.get(runner.host)
        if runner.state is not State.BUSY or host is None or host.machine != machine:
            continue
        known = plan.sizes.get(runner.job_id or 0)
        size = Amounts.of(known.cpus, known.memory_bytes) if known else share
        in_use = Amounts.of(0, snapshot.activity.get(runner.key, Activity()).memory_bytes or 0)
        megabytes += max(0, in_use.megabytes - size.megabytes) // _STEP * _STEP
        if not host.runs_job_hooks:
            jobs += 1
            megabytes += size.megabytes
            millicpus += 0 if size.millicpus < share.millicpus / 2 else size.millicpus
    return OutsideUse(jobs, millicpus, megabytes)
