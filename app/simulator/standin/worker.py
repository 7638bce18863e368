"""`Runner.Worker`: runs one job, which is a main step and an `always()` step between the hooks.

The main step is the job's Node actions, and then its script.
"""

from __future__ import annotations

import codecs
import json
import os
import signal
import socket
import sys
import time

from . import folder
from .system import ARCHITECTURE, SYSTEM, kill_tracked, lower_priority
from .wire import Signals, Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .wire import Message

ESCALATION = ((0.0, signal.SIGINT), (7.5, signal.SIGTERM), (10.0, signal.SIGKILL))
OUTPUT_GRACE = 5.0  # A background child may keep a step's output open for this long.
FILE_COMMANDS = ("ENV", "PATH", "OUTPUT", "STEP_SUMMARY")


def main(root: str) -> int:
    descriptor = int(sys.argv[2])
    os.set_inheritable(descriptor, False)
    Worker(root, Wire(socket.socket(fileno=descriptor))).run()
    return 0


def empty(path: str) -> None:
    for parent, folders, files in os.walk(path, topdown=False):
        for name in files + folders:
            try:
                entry = f"{parent}/{name}"
                (os.remove if name in files or os.path.islink(entry) else os.rmdir)(entry)
            except OSError:
                pass  # Files that a job made read-only stay until the folder is removed.


class Worker:
    def __init__(self, root: str, listener: Wire) -> None:
        self.root = root
        self.listener = listener
        self.signals = Signals()
        self.heard: dict[str, Message] = {}
        self.spawned = False
        self.log = folder.start_log(root, "Worker")
        while "job" not in self.heard and "closed" not in self.heard:
            self.wait()
        self.job = self.heard.get("job") or sys.exit(1)
        self.work = os.path.join(root, self.job["settings"]["workfolder"])
        self.temp = f"{self.work}/_temp"
        self.env = self.environment()

    @property
    def aborted(self) -> bool:
        return self.signals.stopping or "shutdown" in self.heard or "closed" in self.heard

    @property
    def cancelled(self) -> bool:
        return "cancel" in self.heard

    def wait(self, output: int | None = None, timeout: float | None = None) -> bool:
        """Read the listener's messages, and return whether `output` is ready to be read."""
        sources: list[Wire | int] = [] if "closed" in self.heard else [self.listener]
        ready = self.signals.wait(sources if output is None else [*sources, output], timeout)
        if self.listener in ready:
            for message in self.listener.receive():
                self.heard.setdefault(message["type"], message)
                if message["type"] in {"cancel", "shutdown"}:
                    line = "Cancellation/Shutdown message received."
                    folder.write(self.log, f"[{folder.stamp()} INFO Worker] {line}\n", "a")
        return output in ready

    def environment(self) -> dict[str, str]:
        repo, inherited = self.job["repo"], os.environ
        tools = inherited.get("RUNNER_TOOL_CACHE") or inherited.get("AGENT_TOOLSDIRECTORY")
        return {
            "CI": "true",
            **inherited,
            **self.job["env"],
            **{f"GITHUB_{x}": f"{self.temp}/_runner_file_commands/{x}" for x in FILE_COMMANDS},
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_PATH": f"{self.temp}/_github_workflow/event.json",
            "GITHUB_WORKSPACE": f"{self.work}/{repo}/{repo}",
            "RUNNER_NAME": self.job["settings"]["agentname"],
            "RUNNER_OS": SYSTEM,
            "RUNNER_ARCH": ARCHITECTURE,
            "RUNNER_TEMP": self.temp,
            "RUNNER_TOOL_CACHE": tools or f"{self.work}/_tool",
            "RUNNER_WORKSPACE": f"{self.work}/{repo}",
            "RUNNER_ENVIRONMENT": "self-hosted",
            "RUNNER_TRACKING_ID": f"github_{os.urandom(16).hex()}",
        }

    def set_up(self) -> None:
        empty(self.temp)
        files = {self.env[f"GITHUB_{name}"]: "" for name in FILE_COMMANDS}
        event = json.dumps(self.job["event"], indent=2, sort_keys=True)
        for path, text in {**files, self.env["GITHUB_EVENT_PATH"]: event}.items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            folder.write(path, text)
        for key in ("RUNNER_TOOL_CACHE", "GITHUB_WORKSPACE"):
            os.makedirs(self.env[key], exist_ok=True)
        os.chdir(self.env["GITHUB_WORKSPACE"])

    def run(self) -> None:
        self.set_up()
        is_ready = self.prepare_actions() and self.hook("started")
        conclusion = self.main_step() if is_ready else "failure"
        if not self.aborted:
            self.listener.send({"type": "step", "step": "always"})
            if not self.hook("completed"):
                conclusion = "failure"
        if self.spawned:
            kill_tracked(self.env["RUNNER_TRACKING_ID"])
        empty(self.temp)
        conclusion = "failure" if self.aborted else "cancelled" if self.cancelled else conclusion
        aborted = "signal" if self.aborted else None
        self.listener.send({"type": "done", "conclusion": conclusion, "aborted": aborted})

    def prepare_actions(self) -> bool:
        if not self.job["uses"]:
            return True
        from .actions import prepare

        token = self.job["action_env"]["ACTIONS_RUNTIME_TOKEN"]
        try:
            for step in self.job["uses"]:
                step["folder"] = prepare(step, token, self.work, self.log)
        except OSError as error:
            self.listener.send({"type": "output", "step": "set-up", "text": f"{error}\n"})
            return False
        return True

    def main_step(self) -> str:
        """Run the job's actions and script, and then work until the simulator says to stop."""
        if self.aborted or self.cancelled:
            return "cancelled"
        self.listener.send({"type": "step", "step": "main"})
        if not all(map(self.run_action, self.job["uses"])):
            return "failure"
        if self.job["script"] is not None:
            folder.write(f"{self.temp}/step.sh", self.job["script"])
            if not self.shell("main", f"{self.temp}/step.sh"):
                return "failure"
        self.listener.send({"type": "working"})
        while not (self.aborted or self.cancelled or "finish" in self.heard):
            self.wait()
        return str(self.heard.get("finish", {}).get("conclusion"))

    def hook(self, moment: str) -> bool:
        path = os.environ.get(f"ACTIONS_RUNNER_HOOK_JOB_{moment.upper()}")
        step = f"{moment}-hook"
        if not path:
            return True
        self.listener.send({"type": "step", "step": step})
        if path.endswith(".sh") and os.path.isfile(path):
            return self.shell(step, path)
        text = f"{path} is not a valid path to a script.\n"
        self.listener.send({"type": "output", "step": step, "text": text})
        return False

    def run_action(self, step: Message) -> bool:
        node = f"{self.root}/externals/node20/bin/node"
        env = {**self.env, **step["env"], **self.job["action_env"]}
        return self.execute("main", node, [node, f"{step['folder']}/{step['main']}"], env)

    def shell(self, step: str, path: str) -> bool:
        shell = "bash" if any(os.path.exists(f"{d}/bash") for d in os.get_exec_path()) else "sh"
        # The real runner also splits the path at spaces.
        return self.execute(step, shell, ["bash", "-e", *path.split(" ")], self.env)

    def execute(self, step: str, program: str, words: list[str], env: dict[str, str]) -> bool:
        self.spawned = True
        output, inlet = os.pipe()
        pid = os.posix_spawnp(
            program,
            words,
            env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, inlet, 1),
                (os.POSIX_SPAWN_DUP2, inlet, 2),
            ],
            setsigdef=[signal.SIGPIPE],
        )
        lower_priority(pid, self.env)
        os.close(inlet)
        status = WorkflowStep(self, step, pid, output).follow()
        self.listener.send({"type": "exit", "step": step, "status": status})
        self.apply_file_commands()
        return status == 0

    def apply_file_commands(self) -> None:
        lines = {}
        for name in ("ENV", "PATH"):
            path = self.env[f"GITHUB_{name}"]
            lines[name] = folder.read(path).splitlines() if os.path.exists(path) else []
        self.env.update(line.partition("=")[::2] for line in lines["ENV"] if line.find("=") > 0)
        if lines["PATH"]:
            self.env["PATH"] = ":".join([*reversed(lines["PATH"]), *os.get_exec_path()])


class WorkflowStep:
    """A running script. An abort stops any step, but a cancellation stops only the main step."""

    def __init__(self, worker: Worker, name: str, pid: int, output: int) -> None:
        self.worker, self.name, self.pid = worker, name, pid
        self.output: int | None = output
        self.decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def follow(self) -> int:
        worker = self.worker
        due: list[tuple[float, int]] | None = None
        while not (exited := os.waitpid(self.pid, os.WNOHANG))[0]:
            if due is None and (worker.aborted or (worker.cancelled and self.name == "main")):
                due = [(time.monotonic() + delay, number) for delay, number in ESCALATION]
            if due and due[0][0] <= time.monotonic():
                os.kill(self.pid, due.pop(0)[1])
            self.copy_output(due[0][0] if due else None)
        deadline = time.monotonic() + OUTPUT_GRACE
        while self.output is not None and time.monotonic() < deadline:
            self.copy_output(deadline)
        return os.waitstatus_to_exitcode(exited[1])

    def copy_output(self, deadline: float | None) -> None:
        timeout = None if deadline is None else max(0, deadline - time.monotonic())
        if not self.worker.wait(self.output, timeout) or self.output is None:
            return
        if data := os.read(self.output, 65536):
            message = {"type": "output", "step": self.name, "text": self.decode(data)}
            self.worker.listener.send(message)
        else:
            os.close(self.output)
            self.output = None
