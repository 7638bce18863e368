"""`make bench [ARGS="launch webhooks"]`: each figure beside a baseline from the same run."""

import os
import platform
import signal
import sys

from tests.bench.groups import GROUPS
from tests.bench.harness import lack_of_room, run_alone


def lacking(name):
    return lack_of_room(GROUPS[name].disk_gb, GROUPS[name].memory_gb)


def main(names):
    if unknown := set(names) - set(GROUPS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are: {', '.join(GROUPS)}")
    if too_large := [f"{name}: {lack}" for name in names if (lack := lacking(name))]:
        sys.exit("\n".join(["Nothing was run, for lack of room.", *too_large]))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    failures = []
    for number, name in enumerate(names, 1):
        print(f"\n== {name} ({number} of {len(names)})", flush=True)
        command = [sys.executable, "-u", "-m", "tests.bench.groups", name]
        if failure := lacking(name) or run_alone(command):
            print(failure, flush=True)
            failures.append(f"{name}: {failure}")
    if failures:
        sys.exit("\n".join(["\nThese groups did not finish.", *failures]))


for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(ending, lambda number, _: sys.exit(128 + number))  # which cleans up on its way
main(sys.argv[1:] or list(GROUPS))
