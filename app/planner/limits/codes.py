"""The codes of the reasons for which a host takes no more runners."""

from enum import StrEnum
from typing import Final

# This reason has one part for each of a pool's hosts, which says why that host refuses.
EVERY_HOST: Final = "every-host"


class HostLimit(StrEnum):
    # These limits remain when a job ends, so a person must act.
    DISK = "disk"
    OTHER_DISK = "disk-other"
    INODES = "inodes"
    READ_ONLY = "disk-read-only"
    NO_DISK_FOR_ONE = "disk-for-one"
    BLOCKED = "engine-full"
    # These limits apply to a job of any size.
    CEILING = "ceiling"
    CEILING_RESERVED = "ceiling-reserved"
    MAX_RUNNERS = "runner-limit"
    NO_FREE_USER = "no-free-user"
    MACOS_GUESTS = "macos-guests"
    MACOS_GUESTS_OF_OTHERS = "macos-guests-of-others"
    LOAD = "load"
    PENDING_LOAD = "load-pending"
    PRESSURE = "pressure"
    PRESSURE_WITH_FREE = "pressure-with-free"
    SWAPPING = "swapping"
    # These limits depend on the job's size.
    SHARE = "needs-share"
    NO_SHARE = "no-share"  # The machine's size is not known, so its jobs are only counted.
    MEMORY = "needs-memory"
    CPUS = "needs-cpus"
    GPUS = "needs-gpus"
    TOO_FEW_GPUS = "too-few-gpus"
    ALONE_FOR_MEMORY = "alone-for-memory"
    ALONE_FOR_CPUS = "alone-for-cpus"
    ROOM_SAVED = "room-saved"
    ROOM_NOT_SAVED = "room-not-saved"
    FAR_BACK = "far-back"  # The plan skipped this job, and repeats the reason of a job ahead of it.


NEEDS_A_PERSON = frozenset(
    {
        HostLimit.DISK,
        HostLimit.OTHER_DISK,
        HostLimit.INODES,
        HostLimit.READ_ONLY,
        HostLimit.NO_DISK_FOR_ONE,
        HostLimit.BLOCKED,
    }
)
# History cannot tell when these limits will lift, so no start time is estimated under them.
UNFORESEEABLE = frozenset({HostLimit.LOAD, HostLimit.PENDING_LOAD, HostLimit.ROOM_NOT_SAVED})
