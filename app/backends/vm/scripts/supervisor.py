"""Runs one guest, from within the guest's folder, and records what it reports.

This process outlives the daemon, and uses only the standard library so that it starts quickly. Its
plan arrives on standard input, because the plan holds the just-in-time config. Once a job has
begun, everything that comes from the guest is the job's to forge, so all of it is bounded.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from io import BufferedIOBase
from typing import IO, Any

REPORT = b"::stablehand "
LONGEST_LINE = 8192
LOG_PART = 64 * 1024  # A log that grows too long keeps this many bytes of its start and of its end.
MOST_CONNECTIONS = 256
SHELL_RETRY = 0.2
REPORT_EVERY = 0.5
RUNNER_GRACE = 15  # The runner takes 10 seconds to end a step.
POWER_OFF_GRACE = 5


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class BoundedLog:
    def __init__(self, name: str) -> None:
        self._descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._lock = threading.Lock()

    def add(self, data: bytes) -> None:
        # A full disk loses lines, but must not end the job.
        with self._lock, suppress(OSError):
            if (size := os.fstat(self._descriptor).st_size) > 4 * LOG_PART:
                data = b"\n[...]\n" + os.pread(self._descriptor, LOG_PART, size - LOG_PART) + data
                os.ftruncate(self._descriptor, LOG_PART)
            os.write(self._descriptor, data)

    def follow(self, source: IO[bytes]) -> None:
        while data := os.read(source.fileno(), LOG_PART):
            self.add(data)


def relay(listener: socket.socket, target: str | list[Any]) -> None:
    """Pass each connection of the guest on to a Unix socket, or to a host and port."""
    room = threading.Semaphore(MOST_CONNECTIONS)

    def serve(guest: socket.socket) -> None:
        with suppress(OSError), guest, _connect(target) as other:
            sending = in_background(_copy, guest, other)
            _copy(other, guest)
            sending.join()
        room.release()

    while room.acquire():
        in_background(serve, listener.accept()[0])


def _connect(target: str | list[Any]) -> socket.socket:
    if not isinstance(target, str):
        return socket.create_connection((target[0], target[1]))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(target)
    return connection


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


class Supervisor:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        self._console, self._output, self._diag = map(BoundedLog, ("console", "output", "diag"))
        self._status: dict[str, Any] = {}
        self._saving = threading.Lock()
        self._listeners: list[socket.socket] = []
        self._shell: socket.socket | None = None
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._wake, self._runner_ended = threading.Event(), threading.Event()
        self._cpu_s = self._cpu_s_before_job = 0.0
        self._has_job = False
        # The daemon may delete an old package while the guest boots.
        self._package = open(plan["package"], "rb") if plan.get("package") else None  # noqa: PTH123, SIM115

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._wake.set())
        ours, theirs = socket.socketpair()
        hypervisor, printing = self._start_hypervisor(theirs)
        theirs.close()
        in_background(self._wait_for, hypervisor)
        in_background(self._reach_guest, ours)
        self._wake.wait(self._plan.get("lifetime"))  # Only the doctor's guest has a limit.
        if hypervisor.poll() is None:
            self._stop_runner()
            hypervisor.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                hypervisor.wait(POWER_OFF_GRACE)
        for process in (hypervisor, *self._helpers):
            process.kill()
        printing.join(1)
        self._note(hypervisor_code=hypervisor.wait())

    def _spawn(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
        environment = os.environ | self._plan["environment"]
        return subprocess.Popen(command, env=environment, stderr=subprocess.STDOUT, **options)

    def _start_hypervisor(
        self, shell: socket.socket
    ) -> tuple[subprocess.Popen[bytes], threading.Thread]:
        ours, theirs = socket.socketpair()
        descriptors = {"{shell}": shell.fileno(), "{relays}": theirs.fileno()}
        # The hypervisor holds the lock too, so it is noticed even if this process is killed.
        kept = (self._plan["lock"], *descriptors.values())
        hypervisor = self._spawn(_filled(self._plan["hypervisor"], descriptors), pass_fds=kept)
        theirs.close()
        printing = in_background(self._console.follow, hypervisor.stdout)
        if self._plan["network"] and (received := socket.recv_fds(ours, 1, 8)[1]):
            self._listeners = [socket.socket(fileno=descriptor) for descriptor in received]
            values = {"{pid}": hypervisor.pid, "{relays}": ours.fileno()}
            network = self._spawn(_filled(self._plan["network"], values), pass_fds=[ours.fileno()])
            self._helpers.append(network)
            in_background(self._watch_network, network)
        return hypervisor, printing

    def _watch_network(self, network: subprocess.Popen[bytes]) -> None:
        """A guest is no use without its network, whose last words matter only if it ends first."""
        assert network.stdout
        last_lines = deque(network.stdout, maxlen=3)
        if network.wait() and not self._wake.is_set():
            self._console.add(b"".join(last_lines))
        self._wake.set()

    def _wait_for(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._wake.set()

    def _reach_guest(self, built_in: socket.socket) -> None:
        """Talk to the guest's shell. When that ends, so has the guest's use."""
        if not self._plan["shell"]:
            self._converse(built_in)
        while self._plan["shell"] and not (self._status.get("booted") or self._wake.is_set()):
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    self._helpers.append(
                        self._spawn(self._plan["shell"], stdin=theirs, stdout=theirs)
                    )
                self._converse(ours)
            if not self._status.get("booted"):
                self._helpers.pop().wait()
                time.sleep(SHELL_RETRY)
        self._runner_ended.set()
        self._wake.set()

    def _converse(self, shell: socket.socket) -> None:
        self._shell = shell
        with suppress(OSError):
            shell.sendall(self._plan["greeting"].encode())
        with suppress(OSError), shell.makefile("rb") as lines:
            self._listen(lines)

    def _listen(self, lines: BufferedIOBase) -> None:
        while "exit_code" not in self._status and (line := lines.readline(LONGEST_LINE)):
            if line.startswith(REPORT):
                word, _, rest = line.removeprefix(REPORT).decode(errors="replace").partition(" ")
                with suppress(ValueError, OverflowError):
                    self._take(word.strip(), rest.rstrip())
            elif not self._status.get("booted"):
                self._note(last_refusal=line.decode(errors="replace").strip())
            elif line.strip():
                self._output.add(line)
                if b"Z: Running job: " in line and not self._has_job:
                    self._has_job, self._cpu_s_before_job = True, self._cpu_s

    def _take(self, word: str, rest: str) -> None:
        assert self._shell
        if word == "hello" and not self._status.get("booted"):
            self._note(booted=True)
            self._shell.sendall((self._open_relays(rest) + self._plan.pop("launch")).encode())
        elif word == "send" and self._package and not self._package.closed:
            with self._package:
                self._shell.sendfile(self._package)
        elif word in ("started", "broken") and not self._status.get("started"):
            self._note(**{word: True})
        elif word == "use":
            hundredths, kibibytes = map(int, rest.split())
            self._measured(hundredths, kibibytes)
        elif word == "diag":
            self._diag.add(f"{rest}\n".encode())
        elif word == "refusal" and "refusal" not in self._status:
            self._note(refusal=rest)
        elif word == "exit":
            self._note(exit_code=int(rest) % 256)

    def _open_relays(self, gateway: str) -> str:
        """Start the relays, and return the shell's variables that name their ports."""
        variables = ""
        for number, (name, target) in enumerate(self._plan["relays"].items()):
            try:
                # Without a namespace, the guest's gateway is an address of this machine's that only
                # guests can reach.
                socket.inet_aton(gateway)
                given = self._listeners[number : number + 1]
                listener = given[0] if given else socket.create_server((gateway, 0))
            except OSError as error:
                self._console.add(f"The guest gets no {name} at {gateway!r}: {error}\n".encode())
                variables += f"{name}_port=1\n"
            else:
                in_background(relay, listener, target)
                variables += f"{name}_port={listener.getsockname()[1]}\n"
        return variables

    def _measured(self, hundredths: int, kibibytes: int) -> None:
        now, last = time.monotonic(), self._status.get("measured_at")
        if last and now < last + REPORT_EVERY:
            return
        most_cpu_s = self._cpu_s + (now - last) * self._plan["cpus"] if last else 1e6
        self._cpu_s = min(max(hundredths / 100, self._cpu_s), most_cpu_s)
        memory = min(max(kibibytes * 1024, 0), self._plan["memory"])
        self._note(
            measured_at=now,
            cpu_s=self._cpu_s - self._cpu_s_before_job if self._has_job else 0,
            memory_bytes=memory,
            peak_memory_bytes=max(memory, self._status.get("peak_memory_bytes", 0)),
        )

    def _stop_runner(self) -> None:
        """Let a running listener tell GitHub that it is going."""
        if self._shell and self._status.get("started") and not self._runner_ended.is_set():
            # A guest that does not read would block this, so it is sent from another thread.
            in_background(self._shell.sendall, b"stop\n")
            self._runner_ended.wait(RUNNER_GRACE)

    def _note(self, **facts: object) -> None:
        with self._saving, suppress(OSError):
            self._status |= facts
            with open("status.new", "w") as file:  # noqa: PTH123
                json.dump(self._status, file)
            os.replace("status.new", "status")  # noqa: PTH105


def _filled(command: list[str], values: dict[str, int]) -> list[str]:
    for name, value in values.items():
        command = [word.replace(name, str(value)) for word in command]
    return command


if __name__ == "__main__":
    with open("pid", "w") as pid_file:  # noqa: PTH123
        pid_file.write(str(os.getpid()))
    Supervisor(json.load(sys.stdin)).run()
