"""Finds the Actions runners that run on this machine outside containers, whoever owns them."""

import calendar
import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

# On macOS, psutil raises SystemError for a process that dies while it is being read.
UNREADABLE = (psutil.Error, SystemError)
_VERBS = {"Runner.Listener": "run", "Runner.Worker": "spawnclient"}


@dataclass(frozen=True, slots=True)
class RunnerProcess:
    pid: int
    folder: Path  # the runner's own, which holds `bin`
    is_worker: bool  # a worker lives as long as one job; otherwise it is the listener


def runner_processes() -> list[RunnerProcess]:
    """Blocks for a few milliseconds."""
    found = []
    for pid, command in _linux_commands() if psutil.LINUX else _macos_commands():
        if program := runner_program(command):
            with contextlib.suppress(*UNREADABLE):
                path = program if program.is_absolute() else psutil.Process(pid).cwd() / program
                folder = Path(os.path.realpath(path.parent.parent))
                found.append(RunnerProcess(pid, folder, program.name == "Runner.Worker"))
    return found


def runner_program(command: Sequence[str]) -> Path | None:
    """The listener or worker that a command line runs, if need be through a loader."""
    for word, following in pairwise(command):
        if _VERBS.get(word.rpartition("/")[2]) == following:
            return Path(word)
    return None


def start_time(pid: int) -> str | None:
    """Tells a process from any other with its pid. Unlike psutil's, it ignores clock changes."""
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
    """Of a `start_time`."""
    if psutil.LINUX:
        return not started.startswith(_boot_id())
    return bool(calendar.timegm(time.strptime(started)) < psutil.boot_time())


def session_members(session: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid and os.getsid(pid) == session:
                members.append(pid)
    return members


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _linux_commands() -> Iterator[tuple[int, list[str]]]:
    # Straight from /proc, which is several times cheaper than through psutil.
    depth = _namespace_depth("self")
    for pid in psutil.pids():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", 0) as file:  # noqa: PTH123
            command = file.read(4096)
            if b"Runner." in command and _namespace_depth(pid) == depth:
                yield pid, os.fsdecode(command).split("\0")


def _namespace_depth(pid: int | str) -> int:
    pids = re.search(rb"^NSpid:(.*)", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE)
    return len(pids[1].split()) if pids else 1


def _macos_commands() -> Iterator[tuple[int, list[str]]]:
    # Not `process_iter`, which remembers the program of a process seen between fork and exec.
    for pid in psutil.pids():
        with contextlib.suppress(*UNREADABLE):
            known = psutil.Process(pid).as_dict(["cmdline", "exe"])
            # Another user's arguments are hidden, but the program is not.
            program = known["exe"] or ""
            yield pid, known["cmdline"] or [program, _VERBS.get(Path(program).name, "")]
