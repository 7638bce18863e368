"""Reads the limits and the use of Linux cgroups, v1 and v2. An unreadable limit counts as none."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from resource import RLIMIT_NPROC, getrlimit

from app.backends.machine.memory import counters, read_kernel_file
from app.backends.machine.mounts import unescaped

_V1_UNLIMITED = 2**62
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
# Only these counters are memory in use. The rest of a cgroup's charge is cached files and folders,
# which the kernel gives back.
_V1_USE = ("total_rss", "total_shmem")
_V2_USE = ("anon", "shmem", "slab_unreclaimable", "pagetables", "kernel_stack", "sock")


def cgroups_of(pid: int, controller: str) -> list[Path]:
    """Return the folder of a process's cgroup, and then those of its visible ancestors."""
    return find_cgroups(
        read_kernel_file(f"/proc/{pid}/cgroup"),
        read_kernel_file("/proc/self/mountinfo"),
        controller,
    )


def find_cgroups(membership: str, mountinfo: str, controller: str) -> list[Path]:
    lines = re.findall(r"^\d+:([^:]*):(.*)", membership, re.MULTILINE)
    paths = {name: PurePosixPath(path) for names, path in lines for name in names.split(",")}
    is_v1 = controller in paths
    path = paths.get(controller if is_v1 else "")
    for root, mount in _mounts(mountinfo, controller if is_v1 else None):
        if path and path.is_relative_to(root) and ".." not in path.parts:
            inner = path.relative_to(root)
            return [Path(mount, each) for each in (inner, *inner.parents)]
    return []


def _mounts(mountinfo: str, v1_controller: str | None) -> Iterator[tuple[str, str]]:
    """Yield the cgroup that each mount of a hierarchy begins at, and its mount point."""
    for line in mountinfo.splitlines():
        if found := re.fullmatch(r"(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)", line):
            root, mount, kind, options = found.groups()
            if v1_controller in options.split(",") if v1_controller else kind == "cgroup2":
                yield unescaped(os.fsencode(root)), unescaped(os.fsencode(mount))


def memory_limit(cgroup: Path) -> int | None:
    """Return the lowest limit. `memory.high` counts, since processes stall when they reach it."""
    limits = (read_number(cgroup / name) for name in _MEMORY_LIMITS)
    return min((limit for limit in limits if limit), default=None)


def memory_used(cgroup: Path) -> int | None:
    if not (stat := counters(cgroup / "memory.stat")):
        return None
    return sum(stat.get(name, 0) for name in (_V1_USE if "total_rss" in stat else _V2_USE))


def swap_left(cgroup: Path) -> int | None:
    """Return how much more the cgroup may swap out, or None if only the machine limits that."""
    if (limit := read_number(cgroup / "memory.swap.max")) is not None:
        return max(0, limit - (read_number(cgroup / "memory.swap.current") or 0))
    if (with_memory := read_number(cgroup / "memory.memsw.limit_in_bytes")) is not None:
        swapped = counters(cgroup / "memory.stat").get("total_swap", 0)
        return max(0, with_memory - (memory_limit(cgroup) or 0) - swapped)
    return None


def oom_kills(cgroup: Path) -> int | None:
    """Return how many of the cgroup's processes the kernel has killed for memory."""
    events = counters(cgroup / "memory.events") or counters(cgroup / "memory.oom_control")
    return events.get("oom_kill")


def cpu_quota(cgroup: Path) -> float | None:
    """Return how many CPUs the cgroup may keep busy."""
    v1_files = (cgroup / "cpu.cfs_quota_us", cgroup / "cpu.cfs_period_us")
    words = (
        read_kernel_file(cgroup / "cpu.max") or " ".join(map(read_kernel_file, v1_files))
    ).split()
    return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdigit() else None


def process_limit(allowed: int) -> int:
    """Return `allowed`, but at most half of any process limit that a job shares with the daemon."""
    shared = [read_number(cgroup / "pids.max") for cgroup in cgroups_of(os.getpid(), "pids")]
    shared.append(getrlimit(RLIMIT_NPROC)[0])
    return min([allowed, *(limit // 2 for limit in shared if limit and limit > 0)])


def read_number(path: Path) -> int | None:
    text = read_kernel_file(path).strip()
    return int(text) if text.isdigit() and int(text) < _V1_UNLIMITED else None
