"""One runner's process, which outlives the daemon, and the record by which it is found again.

The process is a shell of the job user in a session of its own. It runs nothing until its pid is on
record, and writes the listener's exit code to a file that jobs cannot open.
"""

import asyncio
import contextlib
import hashlib
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil
from pydantic import BaseModel

from app.backends.machine import RunnerProcess, runner_processes
from app.backends.machine.processes import start_time
from app.backends.output import Progress
from app.backends.process.layout import RUNNER, Layout
from app.backends.process.transcript import Transcript
from app.backends.process.user import JobUser, script
from app.model.instance import Instance, Phase
from app.scaler.hosts.backend import BackendError

GRACE = 10  # for a listener to close its session
UPDATE_WAIT = 60
WORKER_DELAY = 10  # from "Running job" until its worker shows, at most


class LaunchRecord(BaseModel):
    box: Path
    uid: int
    package: Path | None = None  # if its copy shares files with one
    tools: Path | None = None
    pid: int | None = None
    started: str | None = None
    progress: Progress = Progress()  # as of the last truncation of its output


class ManagedRunner:
    def __init__(self, files: Path, record: LaunchRecord) -> None:
        self.name = files.name
        self.record = record
        self.turn = asyncio.Lock()  # held to start or end it
        self.launching = False
        self.exit_code: int | None = None
        self._files = files
        self._exit_file = files / "exit-code"
        self._process: psutil.Process | None = None
        self._transcript = Transcript(files / "output", record.progress)
        self._has_worker = self._had_worker = False

    @classmethod
    def load(cls, files: Path, fallback: LaunchRecord) -> "ManagedRunner":
        """Without a readable record it was never launched, or the power failed."""
        try:
            record = LaunchRecord.model_validate_json((files / "record.json").read_bytes())
        except (FileNotFoundError, ValueError):
            record = fallback
        runner = cls(files, record)
        if record.pid and start_time(record.pid) == record.started:
            runner._follow(record.pid)
        return runner

    @property
    def folder(self) -> Path:
        return self.record.box / RUNNER

    @property
    def layout(self) -> Layout:
        return Layout(self.record.box.parent.parent)

    @property
    def persistent(self) -> bool:
        return self.record.box.parent == self.layout.persistent

    @property
    def user(self) -> JobUser:
        return JobUser(self.record.uid)

    @property
    def running(self) -> bool:
        return self._process is not None and self.exit_code is None

    @property
    def last_lines(self) -> str:
        return self._transcript.last_lines

    @property
    def instance(self) -> Instance:
        folder = str(self.folder) if self.persistent else None
        if self.launching:
            return Instance(self.name, Phase.STARTING, folder=folder)
        progress, exited = self._transcript.progress, not self.running
        return Instance(
            self.name,
            Phase.EXITED if exited else self._live_phase(progress),
            took_job=progress.took_job or self._had_worker,
            exit_code=self.exit_code,
            output=self.last_lines if exited else "",
            listened=progress.listened,
            jobs=progress.jobs,
            folder=folder,
        )

    def _live_phase(self, progress: Progress) -> Phase:
        # A cancelled job's last line can be missing, and only a persistent runner lives on then.
        fresh = time.monotonic() - self._transcript.advanced_at < WORKER_DELAY
        if self._has_worker or (progress.in_job and (fresh or not self.persistent)):
            return Phase.WORKING
        return Phase.LISTENING if progress.listened else Phase.STARTING

    def save(self) -> None:
        self._files.mkdir(mode=0o700, exist_ok=True)
        draft = self._files / "record.new"
        draft.write_text(self.record.model_dump_json())
        draft.replace(self._files / "record.json")

    def forget(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._files)

    def launch(
        self, command: Sequence[str], environment: Mapping[str, str], ended: Callable[[], None]
    ) -> None:
        exports = shlex.join(f"{name}={value}" for name, value in environment.items())
        update_wait = UPDATE_WAIT if self.persistent else 0
        orders = script("supervise", self.folder, self._mark, update_wait, exports, *command)
        shell = self._spawn()
        assert shell.stdin
        loop = asyncio.get_running_loop()
        threading.Thread(target=_reap, args=(shell, loop, ended), daemon=True).start()
        with contextlib.suppress(BrokenPipeError), shell.stdin:  # if it died, its output says why
            self._follow(shell.pid)
            self.save()
            shell.stdin.write(orders)

    def read_files(self) -> None:
        """Cheap enough to do several times a second."""
        if self.exit_code is None and self._exit_file.exists() and self._exit_file.stat().st_size:
            code = self._exit_file.read_bytes().split()[-1:]
            self.exit_code = int(code[0]) if code and code[0].isdigit() else None
        if self._transcript.read():
            self.record.progress = self._transcript.progress
            self._transcript.truncate()
            self.save()

    def refresh(self) -> None:
        """Also notices a shell that ended without a word."""
        if self._process and not _is_alive(self._process):
            self._process = None
        self.read_files()

    def observe(self, processes: Sequence[RunnerProcess]) -> None:
        own = [process for process in processes if process.folder == self.folder]
        self._has_worker = any(process.is_worker for process in own)
        self._had_worker |= self._has_worker
        self.refresh()
        if not self._process and self.exit_code is None:
            for listener in (process for process in own if not process.is_worker):
                self._follow(listener.pid)  # its shell was killed, but its job need not be

    async def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        self.refresh()
        while self._process and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            self.refresh()
        return not self._process

    async def end(self) -> None:
        """Ask the listener to leave, and kill it if it will not. An update is left to finish."""
        self.refresh()
        if listeners := await self._listeners():
            await self.user.call("interrupt", *listeners)
        if not await self.ends_within(GRACE):
            await self.kill_all()
            if not await self.ends_within(GRACE):
                raise BackendError(f"runner {self.name} does not end, even when killed")

    async def kill_all(self) -> None:
        """Every process that descends from it, wherever that has moved to."""
        await self.user.call("kill_marked", self._mark)

    async def _listeners(self) -> list[int]:
        """There is none just after a launch, nor while the shell waits for an update."""
        deadline = time.monotonic() + GRACE + (UPDATE_WAIT if self.persistent else 0)
        while self.running and time.monotonic() < deadline:
            found = await asyncio.to_thread(runner_processes)
            if pids := [p.pid for p in found if p.folder == self.folder and not p.is_worker]:
                return pids
            await self.ends_within(0.1)
        return []

    @property
    def _mark(self) -> int:
        digest = hashlib.sha256(f"{self.folder} {self.name}".encode()).digest()
        return 2**48 + int.from_bytes(digest[:6])

    def _spawn(self) -> "subprocess.Popen[bytes]":
        self._files.mkdir(mode=0o700, exist_ok=True)
        self.exit_code, self.record.progress = None, Progress()
        self._has_worker = self._had_worker = False
        self._transcript = Transcript(self._transcript.path, Progress())
        for path in (self._transcript.path, self._exit_file):
            path.unlink(missing_ok=True)
            path.touch(mode=0o600)
        command, options = self.user.shell()
        with self._exit_file.open("ab") as code, self._transcript.path.open("ab") as output:
            return subprocess.Popen(command, stdout=code, stderr=output, cwd="/", **options)

    def _follow(self, pid: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid)
            self.record.pid, self.record.started = pid, start_time(pid)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _reap(
    shell: "subprocess.Popen[bytes]", loop: asyncio.AbstractEventLoop, ended: Callable[[], None]
) -> None:
    """On a thread, since asyncio kills the children that it watches when it closes."""
    shell.wait()
    with contextlib.suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(ended)
