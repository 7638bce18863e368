"""The groups of figures, and the room that each needs. As a program, it runs one group."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tests.bench import (
    downloads,
    launches,
    pages,
    planning,
    polling,
    sampling,
    scale,
    sizes,
    ssh,
    vms,
    webhooks,
    whatif,
)


class Group(NamedTuple):
    measure: Callable[[], Awaitable[object]]
    disk_gb: float = 0.3
    memory_gb: float = 1.0


GROUPS = {
    "launch": Group(launches.one_job),
    "launch-users": Group(launches.one_job_with_users),
    "matrix": Group(launches.matrix),
    "package": Group(launches.large_package, disk_gb=3.5),
    "burst": Group(launches.large_burst, disk_gb=2),
    "downloads": Group(downloads.restores, disk_gb=downloads.DISK_GB),
    "webhooks": Group(webhooks.throughput, memory_gb=2),
    "polling": Group(polling.without_webhooks),
    "plan": Group(planning.one_plan),
    "eta": Group(planning.start_times),
    "sampling": Group(sampling.running_jobs),
    "sizes": Group(sizes.real_jobs, memory_gb=0.5 + sizes.TOTAL_MEMORY / 1e9),
    "idle": Group(scale.idle),
    "scale": Group(scale.large_history, disk_gb=2.5),
    "pages": Group(pages.every_page, disk_gb=2.5, memory_gb=2),
    "whatif": Group(whatif.replays),
    "forecast": Group(whatif.forecast),
    "ssh-launch": Group(ssh.launch),
    "ssh-idle": Group(ssh.idle, memory_gb=2),
    "vms": Group(vms.guests, disk_gb=2.5),
}

if __name__ == "__main__":
    asyncio.run(GROUPS[sys.argv[1]].measure())
