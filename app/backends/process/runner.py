"""Manages one runner's process, which outlives the daemon, and the record that finds it again.

The process is a shell of the job user in a session of its own. It runs nothing until its pid is on
record, and writes the listener's exit code to a file that jobs cannot open.
"""

import asyncio
import contextlib
import hashlib
import math
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from app.backends.machine import RunnerProcess, memory, runner_processes
from app.backends.machine.processes import UNREADABLE, start_time
from app.backends.machine.usage import JobMeter, Totals
from app.backends.output import Progress
from app.backends.process.accounts import why_unfit
from app.backends.process.aftermath import ending_of, recorded_refusal
from app.backends.process.cgroups import RunnerCgroup
from app.backends.process.layout import RUNNER
from app.backends.process.record import LaunchRecord
from app.backends.process.transcript import Transcript
from app.backends.process.user import JobUser, keep_ignored_signals_from_children
from app.files import write_atomically
from app.model.instance import Activity, Ending, Instance, Phase
from app.scaler.hosts.backend import BackendError
from app.tasks import in_own_thread

GRACE = 10  # A listener gets this many seconds to close its session.
# A Runner.Worker process appears within this many seconds of the line "Running job".
WORKER_DELAY = 10
UPDATE_WAIT = 60
RECOUNT_INTERVAL = 30

# A runner's shell is either the daemon's own child, or a process found after a restart.
Followed = subprocess.Popen[bytes] | psutil.Process


class ManagedRunner:
    def __init__(self, files: Path, record: LaunchRecord) -> None:
        self.name = files.name
        self.record = record
        self.cgroup = RunnerCgroup.named(self.name, self.mark)
        self.turn = asyncio.Lock()  # This lock is held to start or end the runner.
        self.launching = False
        self.reported: Phase | None = None  # The scaler was last told this phase.
        self._files = files
        self._exit_file = files / "exit-code"
        self._saved = ""
        self._process: Followed | None = None
        self._begin()

    def _begin(self) -> None:
        self.exit_code: int | None = None
        self.listener: int | None = None
        self.usage = JobMeter()
        self.jobs_cleaned = 0  # The leftover processes of this many jobs have been killed.
        self.transcript = Transcript(self._files / "output", self.record.progress)
        self._has_worker = self._had_worker = False
        self._unseen_since = math.inf
        # This was the machine's count of out-of-memory kills while the runner ran.
        self._oom_kills: int | None = None
        self._recount_at = 0.0
        self._refusal: str | None = None
        self._ending: Ending | None = None

    @classmethod
    def load(cls, files: Path, fallback: LaunchRecord) -> "ManagedRunner":
        """Load a runner. `fallback` replaces a record that a crash or a power cut has lost."""
        try:
            record = LaunchRecord.model_validate_json((files / "record.json").read_bytes())
        except (FileNotFoundError, ValueError):
            record = fallback
        runner = cls(files, record)
        if record.pid and start_time(record.pid) == record.started:
            runner._follow(record.pid)
            if runner.cgroup:
                runner.cgroup.admit(record.pid, is_new=False)
        return runner

    @property
    def user(self) -> JobUser:
        return JobUser(self.record.uid)

    @property
    def mark(self) -> int:
        """Return the number that marks the runner's processes, which all their children inherit."""
        digest = hashlib.sha256(f"{self.record.slot / RUNNER} {self.name}".encode()).digest()
        return 2**48 + int.from_bytes(digest[:6])

    @property
    def running(self) -> bool:
        return self._process is not None and self.exit_code is None

    @property
    def phase(self) -> Phase:
        if self.launching:
            return Phase.STARTING
        if not self.running:
            return Phase.EXITED
        progress, now = self.transcript.progress, time.monotonic()
        # The line that ends a cancelled job can be missing. That matters only for a persistent
        # runner, which lives on after the job.
        job_is_over = self.record.persistent and now - self.transcript.advanced_at >= WORKER_DELAY
        if self._has_worker or (progress.in_job and not (job_is_over and self.listener)):
            return Phase.WORKING
        if not progress.listened:
            return Phase.STARTING
        # If the listener's process cannot be seen, a worker could not be seen either, so the runner
        # counts as working.
        return Phase.WORKING if now - self._unseen_since > WORKER_DELAY else Phase.LISTENING

    @property
    def instance(self) -> Instance:
        folder = str(self.record.folder) if self.record.persistent else None
        if self.launching:
            return Instance(self.name, Phase.STARTING, folder=folder)
        progress, activity = self.transcript.progress, self.usage.activity
        if self._refusal:
            activity = replace(activity or Activity(), refusal=self._refusal)
        return Instance(
            self.name,
            self.phase,
            took_job=progress.took_job or self._had_worker,
            exit_code=self.exit_code,
            output="" if self.running else self.transcript.tail,
            problem=self.transcript.crash if self.exit_code else None,
            listened=progress.listened,
            in_job=progress.in_job,
            jobs=progress.jobs,
            folder=folder,
            ending=self._ending,
            activity=activity,
        )

    def totals(self, listener: int) -> Totals | None:
        return self.cgroup.totals() if self.cgroup and self.cgroup.holds(listener) else None

    def save(self) -> None:
        self._files.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        self._files.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (text := self.record.model_dump_json()) != self._saved:
            write_atomically(self._files / "record.json", text)
            self._saved = text

    def forget(self) -> None:
        """Delete the runner's files. The record goes last, so that a failure can be retried."""
        with contextlib.suppress(FileNotFoundError):
            for file in sorted(self._files.iterdir(), key=lambda file: file.name == "record.json"):
                file.unlink()
            self._files.rmdir()

    def launch(self, script: bytes, ended: Callable[[], None]) -> None:
        self.record.progress, self.reported = Progress(), None
        self._begin()
        self._count_oom_kills()
        shell = self._spawn()
        assert shell.stdin
        # A thread waits for the shell, because asyncio kills the children that it watches when it
        # closes.
        in_own_thread(shell.wait).add_done_callback(lambda _: ended())
        # If the shell has died, its output says why.
        with contextlib.suppress(BrokenPipeError), shell.stdin:
            self._follow(shell.pid, shell)
            self.save()
            if self.cgroup:
                self.cgroup.admit(shell.pid, is_new=True)
            shell.stdin.write(script)

    def read_files(self) -> None:
        """Read the runner's exit code and new output.

        This is cheap enough to do many times a second.
        """
        if self.exit_code is None and self._exit_file.exists() and self._exit_file.stat().st_size:
            self._read_exit(self._exit_file.read_text(errors="replace"))
        if self.transcript.read():
            self.record.progress = self.transcript.progress
            self.transcript.truncate()
            # On a full disk the progress is not saved, but the runner's processes still show its
            # phase.
            with contextlib.suppress(OSError):
                self.save()

    def refresh(self) -> None:
        """Read the runner's files, and notice if its shell has ended without an exit code."""
        if self._process and not _is_alive(self._process):
            self._process = None
        self.read_files()

    def observe(self, processes: Sequence[RunnerProcess]) -> None:
        place = self.record.folder, self.record.uid
        own = [process for process in processes if (process.folder, process.uid) == place]
        listeners = [process.pid for process in own if not process.is_worker]
        if self.listener not in listeners:
            self.listener = next(iter(listeners), None)
        self._unseen_since = math.inf if listeners else min(self._unseen_since, time.monotonic())
        self._has_worker = len(own) > len(listeners)
        self._had_worker |= self._has_worker
        self.refresh()
        if self.listener and not self._process and self.exit_code is None:
            self._follow(self.listener)  # The shell was killed, but the job can carry on.
        if self.transcript.progress.took_job:
            self._refusal = recorded_refusal(self.record, self.transcript.progress)
        if self.running:
            # The count of out-of-memory kills is seldom renewed, so that it is unlikely to include
            # the kill of a listener whose shell has not yet reported the exit.
            if self.listener and time.monotonic() > self._recount_at:
                self._count_oom_kills()
        elif not self._ending:
            self._ending = ending_of(self.record, self.exit_code, self.transcript, self._oom_kills)
            self._oom_kills = None

    async def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        self.refresh()
        while self._process and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            self.refresh()
        return not self._process

    async def end(self) -> None:
        """Interrupt the listener, and kill it if it does not exit. An update may finish first."""
        deadline = time.monotonic() + GRACE + (UPDATE_WAIT if self.record.persistent else 0)
        await self._look_again()
        # There is no listener just after a launch, nor while the shell waits for an update.
        while self.running and not self.listener and time.monotonic() < deadline:
            await self.ends_within(0.1)
            await self._look_again()
        if self.running and self.listener:
            # If the listener ends at once, its shell kills this call's process as a leftover.
            with contextlib.suppress(BackendError):
                await self.user.call("interrupt", self.listener)
        if not await self.ends_within(GRACE):
            await self._look_again()
            await self.kill_all()
            if not await self.ends_within(GRACE):
                raise BackendError(f"runner {self.name} does not end, even when killed")

    async def kill_all(self) -> None:
        """Kill every process that descends from the runner, wherever that has moved to."""
        if self.cgroup:
            self.cgroup.kill()
        if self.record.owns_user and not why_unfit(self.user.account):
            await self.user.kill_everything()
            return
        # Once the shell has ended, another session may have taken its session id.
        pid = self.record.pid
        member = pid if pid and start_time(pid) == self.record.started else 0
        await self.user.call("kill_leftovers", self.mark, 0, member, 0)

    async def kill_leftovers(self) -> None:
        """Kill what earlier jobs left running beside the listener. Raise if a job is running."""
        owns_user, listener = int(self.record.owns_user), self.listener
        if listener:
            await self.user.call("kill_leftovers", self.mark, owns_user, listener, listener)

    async def _look_again(self) -> None:
        """Observe the runner, and raise if it has a job that the scaler has not been told of."""
        self.refresh()
        if not self.running:
            return
        self.observe(await asyncio.to_thread(runner_processes))
        if self.phase is Phase.WORKING and self.reported not in (None, Phase.WORKING):
            raise BackendError(f"runner {self.name} may have just taken a job")

    def _count_oom_kills(self) -> None:
        self._oom_kills, self._recount_at = memory.oom_kills(), time.monotonic() + RECOUNT_INTERVAL

    def _read_exit(self, text: str) -> None:
        """Parse the exit file, which holds the shell's `times` and then the exit code."""
        if code := re.search(r"^(\d{1,3})\n\Z", text, re.MULTILINE):
            self.exit_code = int(code[1])
            times = re.findall(r"(\d+)m(\d+\.\d+)s", text)[2:]
            if times and not self.record.persistent:
                waited_for = sum(60 * int(m) + float(s) for m, s in times)
                self.usage.finish(waited_for, self.cgroup.totals() if self.cgroup else None)

    def _spawn(self) -> subprocess.Popen[bytes]:
        self.save()
        for path in (self.transcript.path, self._exit_file):
            path.unlink(missing_ok=True)
            path.touch(mode=0o600)
        keep_ignored_signals_from_children()
        command, options = self.user.shell()
        with self._exit_file.open("ab") as code, self.transcript.path.open("ab") as output:
            options |= {"stdin": subprocess.PIPE, "stdout": code, "stderr": output}
            return subprocess.Popen(command, cwd="/", **options)

    def _follow(self, pid: int, child: Followed | None = None) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process = child or psutil.Process(pid)
            self.record.pid, self.record.started = pid, start_time(pid)


def _is_alive(process: Followed) -> bool:
    if isinstance(process, subprocess.Popen):
        return process.returncode is None
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except UNREADABLE:
        return True
