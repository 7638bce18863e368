"""Running one group in a process and a folder of its own, so that it leaves nothing to the next."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil

GB = 10**9
DISK_FLOOR = 2 * GB  # also the `min_free_disk` of the benchmarks' hosts


def free_disk():
    return shutil.disk_usage(tempfile.gettempdir()).free


def lack_of_room(disk_gb, memory_gb):
    """Return a sentence that says what this machine lacks, or None."""
    if (free := free_disk()) < (needed := disk_gb * GB + DISK_FLOOR):
        return (
            f"It needs {needed / GB:.1f} GB in {tempfile.gettempdir()}, which has "
            f"{free / GB:.1f} GB free. Set TMPDIR to a folder with more."
        )
    if (free := psutil.virtual_memory().available) < memory_gb * GB:
        return f"It needs {memory_gb:.1f} GB of memory, and {free / GB:.1f} GB is available."
    return None


def run_alone(command):
    """Return a sentence that says why the command did not finish, or None."""
    began, failure = time.monotonic(), None
    at_first = least = free_disk()
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        # In a session of its own, Ctrl-C reaches it once, from here, and so it can clean up.
        child = subprocess.Popen(
            command, env=os.environ | {"TMPDIR": folder}, start_new_session=True
        )
        try:
            while child.poll() is None and not failure:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(1)
                if (least := min(least, free_disk())) < DISK_FLOOR:
                    failure = f"It was stopped with less than {DISK_FLOOR / GB:.0f} GB free."
        finally:
            _end(child)
    took, used = time.monotonic() - began, (at_first - least) / GB
    print(f"\nThat took {took:.0f} s, and free disk fell by up to {used:.1f} GB.", flush=True)
    return failure or (f"It exited with {child.returncode}." if child.returncode else None)


def _end(child):
    if child.poll() is None:
        os.killpg(child.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(30)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
