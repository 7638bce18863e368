"""Finds the Actions runners that run on this machine outside containers, whoever owns them."""

import calendar
import contextlib
import math
import os
import re
import subprocess
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from app.backends.machine.measuring import measured

# On macOS, psutil raises SystemError for a process that dies while it is being read, and
# RuntimeError when a system call fails.
UNREADABLE = (psutil.Error, SystemError, RuntimeError)
_MACOS_AGENTS = ("/System/", "/usr/libexec/", "/usr/sbin/")
_VERBS = {"Runner.Listener": "run", "Runner.Worker": "spawnclient"}


@dataclass(frozen=True, slots=True)
class RunnerProcess:
    pid: int
    folder: Path  # This is the runner's own folder, which holds `bin`.
    is_worker: bool  # A process is either a worker, which lives for one job, or the listener.
    uid: int


def all_pids() -> list[int]:
    """Return every pid. Raise OSError on failure, since an empty list would make all look idle."""
    try:
        return psutil.pids()
    except UNREADABLE as error:
        raise OSError(f"cannot list this machine's processes: {error}") from error


def runner_processes() -> list[RunnerProcess]:
    """Return the listeners and workers on this machine. This blocks for a few milliseconds."""
    found = []
    for pid, command in _linux_commands() if psutil.LINUX else _macos_commands():
        if program := runner_program(command):
            with contextlib.suppress(OSError, *UNREADABLE):
                path = program if program.is_absolute() else psutil.Process(pid).cwd() / program
                folder = Path(os.path.realpath(path.parent.parent))
                is_worker = program.name == "Runner.Worker"
                found.append(RunnerProcess(pid, folder, is_worker, owner_of(pid)))
    return found


def runner_program(command: Sequence[str]) -> Path | None:
    """Return the listener or worker that a command line runs, directly or through a loader."""
    for word, following in pairwise(command):
        if _VERBS.get(word.rpartition("/")[2]) == following:
            return Path(word)
    return None


def start_time(pid: int) -> str | None:
    """Return a text that tells a process from any other with the same pid.

    Unlike psutil's creation time, the text does not change when the clock is set.
    """
    if psutil.LINUX:
        try:
            ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        except (FileNotFoundError, ProcessLookupError):
            return None
        return f"{_boot_id()}+{int(ticks)}"
    command = ["/bin/ps", "-o", "lstart=", "-p", str(pid)]
    listing = subprocess.run(command, capture_output=True, text=True, env={"TZ": "UTC"})
    return listing.stdout.strip() or None


def is_of_an_earlier_boot(started: str) -> bool:
    """Tell whether a value from `start_time` dates from before the machine last booted."""
    if psutil.LINUX:
        return not started.startswith(_boot_id())
    return calendar.timegm(time.strptime(started)) < (measured(psutil.boot_time) or 0)


def owner_of(pid: int) -> int:
    """Return the user id of a process. A process can choose its name, but not its owner."""
    return Path(f"/proc/{pid}").stat().st_uid if psutil.LINUX else psutil.Process(pid).uids().real


def users_with_processes(uids: Collection[int], older_than: float = -math.inf) -> set[int]:
    """Return the `uids` that have a live process more than `older_than` seconds old."""
    found = set()
    for pid in all_pids():
        with contextlib.suppress(OSError, *UNREADABLE):
            if (uid := owner_of(pid)) in uids and uid not in found:
                process = psutil.Process(pid)
                is_old = time.time() - process.create_time() > older_than
                if is_old and _is_running(process) and not _is_macos_agent(process):
                    found.add(uid)
    return found


def _is_running(process: psutil.Process) -> bool:
    """Count a zombie that has threads as running, since only its first thread has ended."""
    return process.status() != psutil.STATUS_ZOMBIE or (psutil.LINUX and process.num_threads() > 1)


def _is_macos_agent(process: psutil.Process) -> bool:
    """Recognize the agents that launchd starts for every active user, and restarts if killed."""
    return psutil.MACOS and process.ppid() == 1 and process.exe().startswith(_MACOS_AGENTS)


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _linux_commands() -> Iterator[tuple[int, list[str]]]:
    # Reading /proc directly is several times cheaper than using psutil.
    depth = _namespace_depth("self")
    for pid in all_pids():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", 0) as file:  # noqa: PTH123
            command = file.read(4096)
            if b"Runner." in command and _namespace_depth(pid) == depth:
                yield pid, os.fsdecode(command).split("\0")


def _namespace_depth(pid: int | str) -> int:
    pids = re.search(rb"^NSpid:(.*)", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE)
    return len(pids[1].split()) if pids else 1


def _macos_commands() -> Iterator[tuple[int, list[str]]]:
    # `process_iter` is avoided, because it remembers the wrong program for a process that it saw
    # between fork and exec.
    for pid in all_pids():
        with contextlib.suppress(*UNREADABLE):
            known = psutil.Process(pid).as_dict(["cmdline", "exe"])
            # Another user's arguments are hidden, but the program is not.
            program = known["exe"] or ""
            yield pid, known["cmdline"] or [program, _VERBS.get(Path(program).name, "")]
