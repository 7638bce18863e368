"""Reads mount points from the kernel's table, since `stat` cannot recognize a bind mount."""

import os
import re
from pathlib import Path

import psutil

from app.backends.machine.processes import UNREADABLE


def mounts_under(folder: Path) -> list[Path]:
    """Return the mount points at or below `folder`. Raise OSError if they cannot be listed."""
    real = Path(os.path.realpath(folder.parent), folder.name)
    return [mount for mount in map(Path, _mount_points(str(real))) if mount.is_relative_to(real)]


def is_mounted_writable(path: Path) -> bool:
    """Tell whether the mount is writable, even if its file system is not. Only Linux can tell."""
    if not psutil.LINUX:
        return False
    real = path.resolve()
    options = {Path(unescaped(fields[4])): fields[5] for fields in _mountinfo()}
    holder = next(options[each] for each in (real, *real.parents) if each in options)
    return holder.startswith(b"rw")


def _mountinfo() -> list[list[bytes]]:
    lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")
    return [line.split(b" ") for line in lines if line]


def _mount_points(prefix: str) -> list[str]:
    if psutil.LINUX:
        points = [unescaped(fields[4]) for fields in _mountinfo()]
    else:
        try:
            points = [each.mountpoint for each in psutil.disk_partitions(all=True)]
        except UNREADABLE as error:
            raise OSError(f"cannot list this machine's mounts: {error}") from error
    return [point for point in points if point.startswith(prefix)]


def unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
