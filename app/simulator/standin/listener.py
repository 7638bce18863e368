"""`Runner.Listener` holds a session and starts a worker for each job, as the real one does."""

from __future__ import annotations

import json
import os
import resource
import signal
import socket
import sys
import time

from . import folder
from .folder import FatalError, stamp
from .wire import Signals, Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .wire import Message

RESULTS = {"success": "Succeeded", "cancelled": "Canceled"}
DEPRECATED_EXIT = "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE"
WITHOUT_ICU = "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"
NO_ICU = (
    "Process terminated. Couldn't find a valid ICU package installed on the system. "
    "Please install libicu (or icu-libs) using your package manager and try again."
)


def main(root: str) -> int:
    folder.load_dotenv(root)
    options = folder.take_options()
    command = sys.argv[1] if sys.argv[1:] else "run"
    try:
        log = folder.start_log(root, "Runner")
    except OSError as error:
        crash(f"Unhandled exception. System.UnauthorizedAccessException: {error}")
    if lacks_icu(root):
        crash(NO_ICU)
    try:
        if "version" in options:
            print(folder.read(f"{root}/bin/version"))
            return 0
        folder.check_listable(root)
        if command in {"configure", "remove"}:
            from . import configure

            (configure.register if command == "configure" else configure.remove)(root, options)
            return 0
        if "jitconfig" in options:
            folder.write_jit_config(root, options["jitconfig"])
        return Listener(root, log).run()
    except (FatalError, OSError) as error:
        return complain(f"An error occurred: {error}", 1)


def lacks_icu(root: str) -> bool:
    """Return whether the file that stands for libicu in this package is missing and needed."""
    named = f"{root}/bin/icu-path"
    missing = os.path.exists(named) and not os.path.exists(folder.read(named))
    return missing and not os.environ.get(WITHOUT_ICU)


def complain(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def crash(cause: str = "Unhandled exception. System.Exception: simulated crash") -> None:
    """Crash as .NET does, by printing the cause and a long stack trace and raising SIGABRT."""
    frames = (f"   at GitHub.Runner.Listener.Program.Step{depth}()" for depth in range(25))
    print(cause, *frames, sep="\n", file=sys.stderr, flush=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


class Listener:
    def __init__(self, root: str, log: str) -> None:
        self.root = root
        self.signals = Signals()
        self.settings = folder.read_settings(root)
        self.version = folder.read(f"{root}/bin/version")
        self.ephemeral = str(self.settings.get("ephemeral")).lower() == "true"
        self.log = log
        self.crash_in_job = False
        self.inbox: list[Message] = []
        host, port = self.settings["serverurlv2"].removeprefix("tcp://").split(":")
        self.server = Wire(socket.socket())
        self.server.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.connection.connect((host, int(port)))

    def trace(self, source: str, line: str) -> None:
        folder.write(self.log, f"[{stamp()} INFO {source}] {line}\n", "a")

    def say(self, line: str) -> None:
        self.trace("Terminal", f"WRITE LINE: {line}")
        if os.environ.get("ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT"):
            print(f"[RUNNER {stamp()} INFO Terminal] WRITE LINE: {line}")
        print(line, flush=True)

    def run(self) -> int:
        self.say("\n√ Connected to GitHub\n")
        credential = json.loads(folder.read(f"{self.root}/.credentials"))["data"]["clientId"]
        agent = int(self.settings["agentid"])
        self.server.send({"id": agent, "credential": credential, "version": self.version})
        while not self.signals.stopping:
            if self.inbox:
                if (status := self.obey(self.inbox.pop(0))) is not None:
                    return status
            elif self.server in self.signals.wait([self.server]):
                self.inbox += self.server.receive()
        self.say("Exiting...")
        return 0

    def obey(self, message: Message) -> int | None:
        """Act on a message while idle. Return an exit status if the listener is to end."""
        kind = message["type"]
        if kind == "welcome":
            self.begin_listening(message["failure"])
        elif kind == "job":
            self.run_job(message)
            if self.ephemeral:
                folder.forget_config(self.root)
                return 0
        elif kind == "update":
            self.say("Runner update in progress, do not shutdown runner.")
            folder.self_update(self.root, self.version, message["version"])
            return 4 if self.ephemeral else 3
        elif kind == "gone":
            folder.forget_config(self.root)
            return complain("The runner no longer exists on the server.", 0)
        # These two messages can arrive just after their job has ended.
        elif kind not in {"finish", "cancel"}:
            return self.give_up(kind)
        return None

    def give_up(self, reason: str) -> int:
        if reason == "conflict":
            return complain("A session for this runner already exists.", 5)
        if reason == "deprecated":
            text = f"Runner version v{self.version} is deprecated and cannot receive messages."
            status = 7 if os.environ.get(DEPRECATED_EXIT, "").lower() in {"1", "true"} else 1
            return complain(f"An error occurred: {text}", status)
        if reason == "unknown":
            raise FatalError("The runner registration has been deleted from the server.")
        raise FatalError("The simulator has stopped.")

    def begin_listening(self, failure: str | None) -> None:
        self.crash_in_job = failure == "crash-mid-job"
        if failure == "crash-at-start":
            crash()
        elif failure == "never-connect":
            complain(f"{stamp()}: Runner connect error: timed out. Retrying until reconnected.", 0)
        else:
            self.say(f"Current runner version: '{self.version}'")
            self.say(f"{stamp()}: Listening for Jobs")

    def run_job(self, job: Message) -> None:
        self.say(f"{stamp()}: Running job: {job['name']}")
        ours, theirs = socket.socketpair()
        theirs.set_inheritable(True)
        program, descriptor = f"{self.root}/bin/Runner.Worker", str(theirs.fileno())
        pid = os.posix_spawn(program, [program, "spawnclient", descriptor, descriptor], os.environ)
        theirs.close()
        with ours:
            worker = Wire(ours)
            worker.send({**job, "settings": self.settings})
            outcome = self.relay(worker, pid)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if code < 0:
            code = 128 - code
        elif outcome.get("aborted") != "worker-killed":
            code = 100 if outcome["conclusion"] == "success" else 102
        self.trace("JobDispatcher", f"Worker finished for job {os.urandom(16).hex()}. Code: {code}")
        result = RESULTS.get(outcome["conclusion"], "Failed")
        result = "Canceled" if outcome.get("aborted") == "signal" else result
        self.say(f"{stamp()}: Job {job['name']} completed with result: {result}")
        self.server.send({**outcome, "leaving": self.signals.stopping})
        while not any(message["type"] in {"recorded", "closed"} for message in self.inbox):
            self.inbox += self.server.receive()
        self.inbox = [message for message in self.inbox if message["type"] != "recorded"]

    def relay(self, worker: Wire, pid: int) -> Message:
        """Pass messages both ways until the worker is done or dead."""
        kill_at = None
        abandoned = False
        while True:
            while self.inbox:
                message = self.inbox.pop(0)
                self.signals.stopping |= message["type"] == "closed"
                if message["type"] == "cancel":
                    kill_at = time.monotonic() + message["grace"]
                worker.send(message)
            if self.signals.stopping and not abandoned:
                abandoned = True
                self.trace("HostContext", "Runner will be shutdown for UserCancelled")
                worker.send({"type": "shutdown"})
            patience = None if kill_at is None else max(0, kill_at - time.monotonic())
            ready = self.signals.wait([worker] if abandoned else [worker, self.server], patience)
            if not ready:
                os.kill(pid, signal.SIGKILL)
            if self.server in ready:
                self.inbox += self.server.receive()
            if worker in ready and (outcome := self.forward(worker, cancelled=bool(kill_at))):
                return outcome

    def forward(self, worker: Wire, *, cancelled: bool) -> Message | None:
        for message in worker.receive():
            if message["type"] == "closed":
                conclusion = "cancelled" if cancelled else "failure"
                return {"type": "done", "conclusion": conclusion, "aborted": "worker-killed"}
            if message["type"] == "done":
                return message
            if message["type"] == "working" and self.crash_in_job:
                crash()
            self.server.send(message)
        return None
