"""Takes readings of this machine. A figure that cannot be read is None, and fails no other."""

import asyncio
import os
import platform
import time
from collections import deque
from collections.abc import Iterable

import psutil

from app.backends.machine import cgroups, memory
from app.backends.machine.disks import Folder, disks_of
from app.backends.machine.headroom import headrooms
from app.backends.machine.measuring import measured
from app.backends.machine.victim import MACHINE
from app.model.host import Platform, Reading


def this_platform() -> Platform:
    machine = platform.machine().lower()
    arm = "ARM" if machine.startswith("arm") else "X64"
    arch = "ARM64" if machine in ("aarch64", "arm64") else arm
    return Platform("macOS" if psutil.MACOS else "Linux", arch)


class Rate:
    """Averages a counter's growth over a minute, so that one burst does not stop launches."""

    WINDOW = 60
    SHORTEST = 10

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def update(self, now: float, count: int | None) -> float | None:
        if count is None:
            return None
        samples = self._samples
        if samples and count < samples[-1][1]:
            samples.clear()
        samples.append((now, count))
        while len(samples) > 1 and now - samples[1][0] >= self.WINDOW:
            samples.popleft()
        since, before = samples[0]
        return (count - before) / (now - since) if now - since >= self.SHORTEST else None


class Meter:
    """A meter must be kept and read regularly, because the swap-in rate needs earlier readings."""

    def __init__(self, *, jobs_share_our_cgroup: bool = True) -> None:
        self._jobs_share_our_cgroup = jobs_share_our_cgroup
        self._swapins = Rate()
        self._taking: asyncio.Future[Reading] | None = None

    async def read(self, folders: Iterable[Folder]) -> Reading:
        """Take a reading, or join the reading under way, so a hung mount ties up one thread."""
        if self._taking is None or self._taking.done():
            self._taking = asyncio.get_running_loop().run_in_executor(None, self._read, folders)
        return await asyncio.shield(self._taking)

    def _read(self, folders: Iterable[Folder]) -> Reading:
        disks = disks_of(folders)
        for_runners = (disk.free for disk in disks if disk.holds_runners and disk.free is not None)
        pressure, swapins = memory.read_macos() if psutil.MACOS else memory.read_linux()
        is_limited = psutil.LINUX and self._jobs_share_our_cgroup
        return Reading(
            cores=os.cpu_count(),
            load=measured(lambda: os.getloadavg()[0]),
            free_disk=min(for_runners, default=None),
            pressure=pressure,
            memory_free_percent=measured(lambda: 100 - psutil.virtual_memory().percent),
            swapins_per_s=self._swapins.update(time.monotonic(), swapins),
            swap_used=measured(lambda: psutil.swap_memory().used),
            memory_bytes=total_memory(),
            memory_limit_bytes=measured(_own_memory_limit) if is_limited else None,
            cpu_limit=measured(_own_cpu_limit) if is_limited else None,
            disks=disks,
        )


def total_memory() -> int | None:
    if psutil.MACOS:  # psutil would also ask for statistics, which a new macOS can refuse it.
        return measured(lambda: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return measured(lambda: psutil.virtual_memory().total)


def _own_memory_limit() -> int | None:
    rooms = headrooms(cgroups.cgroups_of(os.getpid(), "memory"))
    return min((room.total for scope, room in rooms.items() if scope != MACHINE), default=None)


def _own_cpu_limit() -> float | None:
    """Return the CPUs that quotas and the affinity mask allow. The mask reflects `cpuset` too."""
    quotas = map(cgroups.cpu_quota, cgroups.cgroups_of(os.getpid(), "cpu"))
    limit = min([len(psutil.Process().cpu_affinity()), *filter(None, quotas)])
    return limit if limit < (os.cpu_count() or 0) else None
