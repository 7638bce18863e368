"""Reads the files that tell how a runner and its job ended. The job may have forged them."""

import asyncio
import contextlib
import errno
import os
import signal
import time

from app.backends.machine import memory
from app.backends.machine.disks import free_disk
from app.backends.machine.processes import is_of_an_earlier_boot
from app.backends.output import DIAG_BYTES, DIAG_FILES, Progress, diagnostics, refusal
from app.backends.process.layout import REFUSAL
from app.backends.process.record import LaunchRecord
from app.backends.process.transcript import Transcript
from app.backends.process.user import JobUser
from app.files import open_regular
from app.model.instance import Ending
from app.scaler.hosts.backend import BackendError

FULL_DISK = 10**6  # A disk with fewer free bytes than this counts as full.
DIAG_TIMEOUT = 10


def recorded_refusal(record: LaunchRecord, progress: Progress) -> str | None:
    """Return the guard's reason for refusing the latest job, or None if the job was allowed."""
    with contextlib.suppress(OSError), open_regular(record.guard_folder / REFUSAL) as file:
        written = time.strftime("%F %T", time.gmtime(os.fstat(file.fileno()).st_mtime))
        if written >= progress.job_began:
            return refusal(file.read(4096).decode(errors="replace"))
    return None


def ending_of(
    record: LaunchRecord, exit_code: int | None, transcript: Transcript, oom_kills: int | None
) -> Ending | None:
    """Return the outside cause of a runner's exit, if there is evidence of one.

    `oom_kills` is the machine's count of out-of-memory kills from just before the exit. It is None
    unless the runner has only just exited.
    """
    if exit_code == 0:
        return None
    if exit_code is None and record.started and is_of_an_earlier_boot(record.started):
        return Ending.REBOOT
    if os.strerror(errno.ENOSPC) in f"{transcript.crash} {transcript.tail}":
        return Ending.DISK_FULL
    if oom_kills is None:
        return None
    if exit_code in (None, 128 + signal.SIGKILL) and memory.oom_kills() > oom_kills:
        return Ending.OUT_OF_MEMORY
    rooms = (free_disk(folder) for folder in (record.slot, record.temporary) if folder)
    is_full = any(free is not None and free < FULL_DISK for free in rooms)
    return Ending.DISK_FULL if is_full else None


async def read_diagnostics(record: LaunchRecord) -> str:
    """Read `_diag` as the job user, so that a link reveals nothing that the job cannot read."""
    call = JobUser(record.uid).call("diagnostics", record.folder, DIAG_FILES // 2, DIAG_BYTES)
    try:
        async with asyncio.timeout(DIAG_TIMEOUT):
            fields = (await call).split("\0")
    except (BackendError, OSError, TimeoutError) as error:
        return f"_diag cannot be read: {error or 'it timed out'}"
    return diagnostics(dict(zip(fields[::2], fields[1::2], strict=False)))
