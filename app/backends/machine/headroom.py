"""Measures how much more memory processes can get on Linux before the kernel kills one."""

import re
from collections.abc import Iterable
from pathlib import Path

from app.backends.machine import cgroups
from app.backends.machine.memory import counters, read_kernel_file
from app.backends.machine.victim import MACHINE, Headroom


def headrooms(folders: Iterable[Path]) -> dict[str, Headroom]:
    """Return the headroom of the machine, and of each of these cgroups that has a lower limit."""
    kilobytes = counters("/proc/meminfo")
    if "MemAvailable" not in kilobytes:
        return {}
    total, swap = 1024 * kilobytes["MemTotal"], 1024 * kilobytes.get("SwapFree", 0)
    found = {MACHINE: Headroom(total, 1024 * kilobytes["MemAvailable"] + swap + _zfs_cache())}
    for folder in folders:
        limit = cgroups.memory_limit(folder)
        if limit and limit < total and (used := cgroups.memory_used(folder)) is not None:
            allowed = cgroups.swap_left(folder) if swap else 0
            own_swap = swap if allowed is None else min(swap, allowed)
            found[str(folder)] = Headroom(limit, max(0, limit - used) + own_swap)
    return found


def local_oom_kills(cgroup: Path) -> int:
    """Count the out-of-memory kills in this cgroup itself, and not in its descendants."""
    events = counters(cgroup / "memory.events.local") or counters(cgroup / "memory.oom_control")
    return events.get("oom_kill", 0)


def _zfs_cache() -> int:
    """Return the memory that ZFS's cache would give back, which `MemAvailable` leaves out."""
    text = read_kernel_file("/proc/spl/kstat/zfs/arcstats")
    sizes = dict(re.findall(r"^(size|c_min) +\d+ +(\d+)", text, re.MULTILINE))
    return max(0, int(sizes.get("size", 0)) - int(sizes.get("c_min", 0)))
