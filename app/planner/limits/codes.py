"""The codes of the reasons for which a host takes no more runners."""

from enum import StrEnum
from typing import Final

EVERY_HOST: Final = "every-host"  # Each of its parts is the refusal of one of a pool's hosts.


class HostLimit(StrEnum):
    # These do not pass when a job ends, so a person must act.
    DISK = "disk"
    OTHER_DISK = "disk-other"
    INODES = "inodes"
    READ_ONLY = "disk-read-only"
    NO_DISK_FOR_ONE = "disk-for-one"
    BLOCKED = "engine-full"
    # These hold for a job of any size.
    CEILING = "ceiling"
    CEILING_RESERVED = "ceiling-reserved"
    MAX_RUNNERS = "runner-limit"
    NO_FREE_USER = "no-free-user"
    LOAD = "load"
    PENDING_LOAD = "load-pending"
    PRESSURE = "pressure"
    PRESSURE_WITH_FREE = "pressure-with-free"
    SWAPPING = "swapping"
    # These depend on the job's size.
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
    FAR_BACK = "far-back"  # The plan did not look at this job, and gives the reason of one ahead.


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
# History cannot tell when these will pass, so no start time is estimated while they hold.
UNFORESEEABLE = frozenset({HostLimit.LOAD, HostLimit.PENDING_LOAD, HostLimit.ROOM_NOT_SAVED})
