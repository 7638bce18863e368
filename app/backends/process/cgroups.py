"""Gives each runner a cgroup (v2 only), inside a unit that systemd has delegated to us.

    stablehand.service, or an agent's stablehand-agent.scope
    ├── stablehand-daemon       this program and its helpers
    └── runner-NAME-MARK        one runner, with all that it starts

Runners stay inside the unit, so the limits that an operator sets on it hold for all jobs together.
No `memory.max` is set, because a job may use more than its size while memory is free.
"""

import asyncio
import contextlib
import logging
import os
import pwd
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from app.backends.machine.cgroups import cgroups_of, memory_used, process_limit, read_number
from app.backends.machine.memory import counters, read_kernel_file
from app.backends.machine.usage import Totals
from app.model.size import JobSize

log = logging.getLogger(__name__)

OWN = "stablehand-daemon"
AGENT_SCOPE = "stablehand-agent.scope"
CONTROLLERS = ("cpu", "memory", "pids")
WEIGHT_OF_A_CPU = 100  # This is also the weight that the kernel gives by default.
HIGHEST_WEIGHT = 10_000
# The daemon needs CPU time among busy jobs, so that it can end a runaway job in time.
OWN_WEIGHT = 1000
TIME_TO_EMPTY = 5.0
SYSTEMD_TIMEOUT = 10.0

_MANAGER = (
    *("busctl", "--user", "call", "org.freedesktop.systemd1"),
    *("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"),
)


class RunnerCgroup:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._has_all_memory = False
        self._limited_for: tuple[int, JobSize | None] | None = None

    @classmethod
    def named(cls, runner: str, mark: int) -> "RunnerCgroup | None":
        """Return a runner's cgroup, or None unless this process is in a delegated unit.

        `divide_service` and `join_agent_scope` set up such a unit.
        """
        own = _own_cgroup()
        return cls(own.with_name(f"runner-{runner}-{mark:x}")) if own and own.name == OWN else None

    @property
    def processes(self) -> int:
        """Return the number of processes and threads in the cgroup."""
        return read_number(self.path / "pids.current") or 0

    @property
    def shares_cpus(self) -> bool:
        return (self.path / "cpu.weight").exists()

    def admit(self, session: int, *, is_new: bool) -> None:
        """Move in the processes of a runner's session that are still in the daemon's cgroup.

        sudo may fork while it is being moved. A failure is only logged, because jobs can run
        without a cgroup.
        """
        self._has_all_memory, self._limited_for = is_new, None
        try:
            self.path.mkdir(exist_ok=True)
            _move(lambda: _in_session(self.path.with_name(OWN), session), self.path)
        except OSError as error:
            log.warning("a runner has no cgroup of its own: %s", error)

    def limit(self, processes: int, size: JobSize | None) -> None:
        if (processes, size) == self._limited_for:
            return
        with contextlib.suppress(OSError):  # If this fails, the next call tries again.
            _set(self.path / "pids.max", process_limit(processes))
            if size:
                weight = round(WEIGHT_OF_A_CPU * size.cpu_weight)
                _set(self.path / "cpu.weight", min(max(1, weight), HIGHEST_WEIGHT))
            self._limited_for = processes, size

    def holds(self, pid: int) -> bool:
        """Tell whether `pid` is still here. If sudo opens a login session, systemd moves it out."""
        return pid in _members(self.path)

    def totals(self) -> Totals | None:
        """Return the CPU time and the memory in use. `memory.peak` would count cached files."""
        if (microseconds := counters(self.path / "cpu.stat").get("usage_usec")) is None:
            return None
        if (memory := memory_used(self.path)) is not None:
            memory += read_number(self.path / "memory.swap.current") or 0
        return Totals(microseconds / 1e6, memory or 0, self._has_all_memory and memory is not None)

    def kill(self) -> None:
        """Kill every process in the cgroup at once, whoever owns it. This needs Linux 5.14."""
        with contextlib.suppress(OSError):
            _set(self.path / "cgroup.kill", 1)

    async def remove(self) -> None:
        """Remove the cgroup once it is empty. If that fails, systemd removes it with the unit."""
        deadline = time.monotonic() + TIME_TO_EMPTY
        while counters(self.path / "cgroup.events").get("populated"):
            if time.monotonic() > deadline:
                log.warning("%s still has processes, though they were killed", self.path)
                return
            await asyncio.sleep(0.02)
        with contextlib.suppress(OSError):
            for folder, _, _ in os.walk(self.path, topdown=False):
                Path(folder).rmdir()


def divide_service() -> None:
    """Make room for runners' cgroups, if this is the main process of a unit with `Delegate=yes`."""
    unit = _own_cgroup()
    if not unit or unit.suffix != ".service":
        return
    manager = "--user" if any(part.startswith("user@") for part in unit.parts) else "--system"
    wanted = "--property=Delegate,ExecStopPost,MainPID"
    facts = _ask("systemctl", manager, "show", wanted, "--", unit.name) or []
    if f"MainPID={os.getpid()}" not in facts:
        return
    # A unit with child cgroups can start again only with the ExecStopPost command that `service
    # install` gives it.
    if "Delegate=yes" in facts and any("cgroup.subtree_control" in fact for fact in facts):
        _divide(unit)
    else:
        log.warning(
            "runners of process hosts share the daemon's cgroup; "
            "run `stablehand service install` again"
        )


def join_agent_scope() -> None:
    """Move an agent into a delegated scope of its user's manager, which all its agents share.

    This is done only if the user lingers. Otherwise the user's manager would end with the SSH
    connection, and take the runners with it.
    """
    if not (_own_cgroup() and os.environ.get("XDG_RUNTIME_DIR") and _lingers()):
        return
    pid, deadline = str(os.getpid()), time.monotonic() + SYSTEMD_TIMEOUT
    attach = ("AttachProcessesToUnit", "ssau", AGENT_SCOPE, f"/{OWN}", "1", pid)
    start = ("StartTransientUnit", "ssa(sv)a(sa(sv))", AGENT_SCOPE, "fail", "4")
    properties = (
        *("PIDs", "au", "1", pid, "Delegate", "b", "true", "TasksMax", "t", str(2**64 - 1)),
        *("CollectMode", "s", "inactive-or-failed", "0"),
    )
    for pause in (0, 0.1, 0.5):  # Another agent may be making the scope at this moment.
        time.sleep(pause)
        if _ask(*_MANAGER, *attach) is not None:
            return
        if _ask(*_MANAGER, *start, *properties) is not None:
            break
    else:
        log.warning("runners get no cgroups, because systemd's user manager gave no scope")
        return
    while (unit := _own_cgroup()) and unit.name != AGENT_SCOPE and time.monotonic() < deadline:
        time.sleep(0.01)
    if unit and unit.name == AGENT_SCOPE:
        _divide(unit)


def _divide(unit: Path) -> None:
    """Move the unit's processes into a child cgroup, and enable the controllers for children.

    A cgroup can give controllers to its children only while it has no process of its own.

    The processes may include runners that were started before the unit was delegated.
    """
    try:
        (unit / OWN).mkdir(exist_ok=True)
        _move(lambda: _members(unit), unit / OWN)
        offered = read_kernel_file(unit / "cgroup.controllers").split()
        wanted = " ".join(f"+{name}" for name in CONTROLLERS if name in offered)
        _set(unit / "cgroup.subtree_control", wanted)
        _set(unit / OWN / "cpu.weight", OWN_WEIGHT)
    except OSError as error:
        log.warning("runners' cgroups get no limits: %s", error)
        return
    if missing := [name for name in CONTROLLERS if name not in offered]:
        log.warning("systemd does not delegate these cgroup controllers: %s", ", ".join(missing))


def _own_cgroup() -> Path | None:
    folders = cgroups_of(os.getpid(), "memory")
    return folders[0] if folders and (folders[0] / "cgroup.controllers").exists() else None


def _lingers() -> bool:
    with contextlib.suppress(KeyError, OSError):
        return Path("/var/lib/systemd/linger", pwd.getpwuid(os.geteuid()).pw_name).exists()
    return False


def _members(cgroup: Path) -> set[int]:
    """Return the cgroup's pids. A process of another PID namespace is listed as 0, and skipped."""
    return set(map(int, read_kernel_file(cgroup / "cgroup.procs").split())) - {0}


def _in_session(cgroup: Path, session: int) -> set[int]:
    found = set()
    for pid in _members(cgroup):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) == session:
                found.add(pid)
    return found


def _move(find: Callable[[], set[int]], cgroup: Path) -> None:
    """Move the processes that `find` returns, until it finds no newly forked children."""
    moved: set[int] = set()
    while pids := find() - moved:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                (cgroup / "cgroup.procs").write_text(str(pid))
        moved |= pids


def _set(path: Path, value: object) -> None:
    """Write a control file, unless an undelegated controller or an old kernel leaves it out."""
    if path.exists():
        path.write_text(str(value))


def _ask(*command: str) -> list[str] | None:
    """Return the lines that one of systemd's tools prints, or None if it fails."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=SYSTEMD_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout).splitlines()
