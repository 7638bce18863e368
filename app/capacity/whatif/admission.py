"""Whether the job hooks would let a job start in a replay."""

from app.model.job import Job
from app.model.runner import Runner
from app.planner.limits.gate import HostUsage, lack_of_room
from app.planner.snapshot import Snapshot
from app.settings import Settings


def admits(runner: Runner, job: Job, running: Snapshot, settings: Settings) -> bool:
    """`running` holds the runners whose jobs have been let through, and those jobs."""
    if limit := settings.admission.max_concurrent:
        hosts = (settings.hosts[each.host] for each in running.runners)
        return sum(host.is_local for host in hosts) < limit
    usage, ceiling = HostUsage(running, settings), settings.hosts[runner.host].ceiling
    room = usage.rooms[runner.host]
    claim = usage.sizer.claim(usage.sizer.profile(job), runner.pool, runner.host)
    is_full = ceiling is not None and room.jobs >= ceiling
    return not is_full and not lack_of_room(runner.host, room, claim, running.now)
