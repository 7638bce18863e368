"""Starts and stops a guest's supervisor, and reads the files that it writes."""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
from pydantic import BaseModel

from app.backends.container.launch import CUT_SHORT
from app.backends.machine.measuring import measured
from app.backends.output import DIAG_BYTES, NO_SPACE, Progress, crash_cause, plain, refusal, tail
from app.files import is_locked
from app.model.instance import Activity, Ending, Instance, Phase, RunnerLogs
from app.scaler.hosts.backend import BackendError
from app.tasks import in_own_thread, uninterrupted

# The supervisor gives the runner 15 seconds and the hypervisor 5. After this many, all is killed.
STOP_DEADLINE = 25.0
KILL_DEADLINE = 10.0
_POLL = 0.02

Explain = Callable[[str, bool], str | None]  # This is `Driver.explain`.


class GuestStatus(BaseModel):
    """The supervisor keeps these facts in the file `status`."""

    booted: bool = False  # The guest's shell has answered.
    last_refusal: str = ""  # The latest attempt to reach that shell failed with this line.
    started: bool = False  # The listener was started, after any check of its version.
    broken: bool = False  # That check failed.
    exit_code: int | None = None
    hypervisor_code: int | None = None
    refusal: str = ""
    measured_at: float | None = None
    cpu_s: float | None = None
    memory_bytes: int | None = None
    peak_memory_bytes: int | None = None


class Guest:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.name
        self.is_launching = False
        self._supervisor: subprocess.Popen[bytes] | None = None

    async def launch(self, supervisor: Path, plan: Mapping[str, object]) -> None:
        def spawn() -> None:
            with (
                (self.folder / "lock").open("w") as lock,
                (self.folder / "console").open("a") as log,
            ):
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._supervisor = subprocess.Popen(
                    [sys.executable, "-IS", str(supervisor)],
                    cwd=self.folder,
                    env={name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ},
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                )
                assert self._supervisor.stdin
                with self._supervisor.stdin as pipe:
                    pipe.write(json.dumps({**plan, "lock": lock.fileno()}).encode())

        await uninterrupted(in_own_thread(spawn))

    @property
    def is_running(self) -> bool:
        """The supervisor and the hypervisor hold the lock for as long as either of them runs."""
        if self._supervisor:
            self._supervisor.poll()  # This reaps a supervisor that has ended.
        return is_locked(self.folder / "lock")

    async def power_off(self) -> None:
        """Ask the guest to stop, and kill it at a deadline."""
        pid = self._supervisor.pid if self._supervisor else int(self._text("pid") or 0)
        steps = (os.kill, signal.SIGTERM, STOP_DEADLINE), (os.killpg, signal.SIGKILL, KILL_DEADLINE)
        for send, number, seconds in steps:
            # While the lock is held, the supervisor's id also names a group, and cannot be reused.
            if pid and self.is_running:
                # macOS refuses a signal to a group in which only zombies or Softnet are left.
                with suppress(ProcessLookupError, PermissionError):
                    send(pid, number)
            deadline = time.monotonic() + seconds
            while self.is_running and time.monotonic() < deadline:
                await asyncio.sleep(_POLL)
        if self.is_running:
            raise BackendError(f"the virtual machine of {self.name} does not end, even when killed")

    def status(self) -> GuestStatus:
        try:
            return GuestStatus.model_validate_json(self._text("status"))
        except ValueError:
            return GuestStatus()

    def news(self) -> object:
        """Return a value that changes whenever the runner's phase may have changed."""
        with suppress(FileNotFoundError):
            return self.is_running, (self.folder / "output").stat().st_size
        return self.is_running

    def instance(self, explain: Explain) -> Instance:
        # The files are final once the guest has ended, so that is asked first.
        is_running = self.is_launching or self.is_running
        status, output = self.status(), self._text("output")
        progress = Progress().after(output)
        running = Instance(
            self.name,
            progress.phase,
            progress.took_job,
            problem=None if status.booted else self._why_not_booted(status, explain),
            listened=progress.listened,
            activity=_activity(status),
        )
        if is_running:
            return running
        cause = None if status.exit_code == 0 else crash_cause(output)
        if status.exit_code is None:
            cause = self._why_cut_off(status, explain)
        words = tail(f"{output}\n{cause if status.exit_code is None else ''}")
        return replace(
            running,
            phase=Phase.EXITED,
            # A hypervisor exits with 0 when its guest crashes, so only the listener's code is told.
            exit_code=status.exit_code,
            output=words,
            problem=cause,
            in_job=progress.in_job,
            ending=self._ending(status, f"{cause} {words}"),
        )

    def logs(self) -> RunnerLogs:
        """The diagnostics end with the console, which is also a silent runner's output."""
        status, console = self.status(), plain(self._text("console"))
        output = tail(self._text("output") or f"{console}\n{status.last_refusal}")
        diagnostics = f"{plain(self._text('diag'))}==> console <==\n{console[-DIAG_BYTES:]}"
        return RunnerLogs(None if self.is_running else status.exit_code, output, diagnostics)

    def _why_not_booted(self, status: GuestStatus, explain: Explain) -> str:
        console = self._text("console")
        last = tail(status.last_refusal or console).rpartition("\n")[2]
        ending = f"The last that it printed was: {last}" if last else "It has printed nothing."
        return explain(console, False) or f"The guest has not finished booting. {ending}"

    def _why_cut_off(self, status: GuestStatus, explain: Explain) -> str:
        if not (console := self._text("console")) and status.hypervisor_code is None:
            return CUT_SHORT
        when = "while its runner was running" if status.booted else "before it had booted"
        last = tail(console).rpartition("\n")[2]
        ending = f" The last that it printed was: {last}" if last else ""
        return explain(console, status.booted) or f"The virtual machine stopped {when}.{ending}"

    def _ending(self, status: GuestStatus, words: str) -> Ending | None:
        if status.exit_code is None and status.hypervisor_code is None:
            with suppress(FileNotFoundError):
                if self.folder.stat().st_mtime < (measured(psutil.boot_time) or 0):
                    return Ending.REBOOT
        return Ending.DISK_FULL if status.exit_code != 0 and NO_SPACE in words.lower() else None

    def _text(self, name: str) -> str:
        try:
            return (self.folder / name).read_text("utf-8", errors="replace")
        except FileNotFoundError:
            return ""


def _activity(status: GuestStatus) -> Activity:
    figures = status.cpu_s, status.memory_bytes, status.peak_memory_bytes
    return Activity(*figures, refusal=refusal(status.refusal), measured_at=status.measured_at)
