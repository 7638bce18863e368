"""`make bench [ARGS="launch webhooks"]`: each figure beside a baseline from the same run."""

import asyncio
import os
import platform
import sys

from tests.bench import launches, planning, polling, sampling, scale, sizes, ssh, webhooks, whatif

BENCHMARKS = {
    "launch": launches.one_job,
    "launch-users": launches.one_job_with_users,
    "matrix": launches.matrix,
    "package": launches.large_package,
    "burst": launches.large_burst,
    "webhooks": webhooks.throughput,
    "polling": polling.without_webhooks,
    "plan": planning.one_plan,
    "eta": planning.start_times,
    "sampling": sampling.running_jobs,
    "sizes": sizes.real_jobs,
    "idle": scale.idle,
    "scale": scale.large_history,
    "whatif": whatif.replays,
    "forecast": whatif.forecast,
    "ssh-launch": ssh.launch,
    "ssh-idle": ssh.idle,
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"no benchmark {', '.join(unknown)}; there are: {', '.join(BENCHMARKS)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or BENCHMARKS:
    asyncio.run(BENCHMARKS[name]())
