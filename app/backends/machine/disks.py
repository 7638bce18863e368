"""Measures the file systems that hold the folders where jobs write."""

import os
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

from app.backends.machine.measuring import measured
from app.backends.machine.mounts import is_mounted_writable
from app.model.disk import Disk


class DiskUse(Enum):
    RUNNERS = auto()  # We make runners here.
    ENGINE = auto()  # An engine makes runners here, though we may see the folder read-only.
    NEEDED = auto()  # Every job must be able to write here.
    SHARED = auto()  # Jobs write here, unless somebody has mounted it read-only on purpose.


Folder = tuple[Path, DiskUse]


def disks_of(folders: Iterable[Folder]) -> tuple[Disk, ...]:
    """Measure each file system once, and name it by its first folder.

    Skip any that cannot be read.
    """
    disks: dict[tuple[int, bool], Disk] = {}
    for folder, use in folders:
        if found := measured(partial(_measure, folder, use)):
            device, disk = found
            disks.setdefault((device, disk.read_only), disk)
    return tuple(disks.values())


def disk_of(folder: Path, use: DiskUse) -> Disk | None:
    return next(iter(disks_of([(folder, use)])), None)


def free_disk(folder: Path) -> int | None:
    disk = disk_of(folder, DiskUse.NEEDED)
    return disk.free if disk else None


def nearest(path: Path) -> Path:
    """Return the path or its nearest existing ancestor, on whose disk the path will be made."""
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))


def _measure(folder: Path, use: DiskUse) -> tuple[int, Disk] | None:
    existing = nearest(folder)
    status = os.statvfs(existing)
    read_only = bool(status.f_flag & os.ST_RDONLY)
    # After an I/O error the kernel makes a file system read-only, and leaves its mounts writable.
    if read_only and use in (DiskUse.ENGINE, DiskUse.SHARED) and not is_mounted_writable(existing):
        if use is DiskUse.SHARED:
            return None
        read_only = False
    disk = Disk(str(folder), use in (DiskUse.RUNNERS, DiskUse.ENGINE), read_only=read_only)
    if status.f_blocks:  # ramfs reports no size.
        block = status.f_frsize
        disk = replace(disk, total=status.f_blocks * block, free=status.f_bavail * block)
    if 0 < status.f_files < 2**53:  # Btrfs counts no inodes, and some NFS servers say 2**64 - 1.
        free = min(status.f_favail, status.f_files)
        disk = replace(disk, total_inodes=status.f_files, free_inodes=free)
    return existing.stat().st_dev, disk
