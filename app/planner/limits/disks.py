"""Checks the free space and the free inodes of the file systems that a host's jobs write to."""

import math
from collections.abc import Iterator

from app.model.host import HostReport
from app.model.reason import Reason, because
from app.planner.limits.codes import HostLimit


def disk_shortages(name: str, floor: int, report: HostReport, pending: int = 0) -> Iterator[Reason]:
    """Yield a reason for each shortage on a host's disks. `floor` is its `min_free_disk`."""
    disks, least = report.reading.disks, report.reading.free_disk
    if (free := free_disk(report, pending)) < floor:
        fullest = (disk.folder for disk in disks if disk.holds_runners and disk.free == least)
        folder = next(fullest, "the runners' folder")
        yield because(HostLimit.DISK, host=name, folder=folder, free=free, limit=floor)
    for disk in disks:
        folder = disk.folder
        if disk.read_only:
            yield because(HostLimit.READ_ONLY, host=name, folder=folder)
            continue
        if not disk.holds_runners and disk.free is not None and disk.free < disk.floor(floor):
            limit = disk.floor(floor)
            yield because(
                HostLimit.OTHER_DISK, host=name, folder=folder, free=disk.free, limit=limit
            )
        if disk.free_inodes is not None and disk.free_inodes < (limit := disk.inode_floor(floor)):
            yield because(
                HostLimit.INODES, host=name, folder=folder, free=disk.free_inodes, limit=limit
            )


def free_disk(report: HostReport, pending: int = 0) -> float:
    """Return the bytes left once `pending` runners have folders, or infinity if unmeasured."""
    free = report.reading.free_disk
    return math.inf if free is None else max(0, free - pending * report.runner_size)
