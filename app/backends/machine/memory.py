"""Reads memory pressure and swap traffic on Linux and macOS. A missing figure is None."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from app.model.host import Pressure

# These thresholds are the percent of the last ten seconds in which some tasks, or all tasks, were
# stalled waiting for memory.
PSI_SOME_WARNING = 10
PSI_FULL_CRITICAL = 25

_MACOS_LEVELS = {"1": Pressure.NORMAL, "2": Pressure.WARNING, "4": Pressure.CRITICAL}


class MemoryReading(NamedTuple):
    pressure: Pressure | None
    swapins: int | None  # This counts the pages swapped in since boot.


def parse_linux(psi: str, vmstat: str) -> MemoryReading:
    stalls = dict(re.findall(r"^(some|full) avg10=(\d+\.\d+)", psi, re.MULTILINE))
    if "some" not in stalls:
        pressure = None
    elif float(stalls.get("full", 0)) >= PSI_FULL_CRITICAL:
        pressure = Pressure.CRITICAL
    elif float(stalls["some"]) >= PSI_SOME_WARNING:
        pressure = Pressure.WARNING
    else:
        pressure = Pressure.NORMAL
    return MemoryReading(pressure, _counter("pswpin", vmstat))


def parse_macos(level: str, vm_stat: str) -> MemoryReading:
    return MemoryReading(_MACOS_LEVELS.get(level.strip()), _counter("Swapins:", vm_stat))


def read_linux() -> MemoryReading:
    # psutil's `sin` assumes 4 kB pages, and reads 0 when it cannot tell.
    return parse_linux(read_kernel_file("/proc/pressure/memory"), read_kernel_file("/proc/vmstat"))


def read_macos() -> MemoryReading:
    # On macOS psutil's `sin` counts every page read from a file, so it grows on a healthy machine.
    level = _output("/usr/sbin/sysctl", "-n", "kern.memorystatus_vm_pressure_level")
    return parse_macos(level, _output("/usr/bin/vm_stat"))


def oom_kills() -> int:
    """Return how many processes Linux has killed for memory since boot. Elsewhere return 0."""
    return _counter("oom_kill", read_kernel_file("/proc/vmstat")) or 0


def oom_score_adj_of(pid: int) -> int | None:
    text = read_kernel_file(f"/proc/{pid}/oom_score_adj")
    return int(text) if text else None


def _counter(name: str, text: str) -> int | None:
    found = re.search(rf"^{name}\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None


def counters(path: str | Path) -> dict[str, int]:
    """Parse a kernel file that has a name and a number on each line."""
    return {
        name: int(n) for name, n in re.findall(r"^(\w+):?[ \t]+(\d+)", read_kernel_file(path), re.M)
    }


def read_kernel_file(path: str | Path) -> str:
    """Read a file under /proc or /sys. Return "" if the file is missing or unreadable."""
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
