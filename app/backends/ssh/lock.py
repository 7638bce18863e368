"""Lets one agent at a time serve a host, and lets a new agent take over from a frozen one.

The lock lasts until its agent exits, since a thread may still be at work after the backend has
closed. Its file names that agent, and the file's date shows when the agent last heard its daemon.
"""

import asyncio
import fcntl
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from app.backends.machine.processes import start_time
from app.backends.process.roots import SITE
from app.backends.ssh import protocol
from app.scaler.hosts.backend import BackendError

EXIT_GRACE = 5  # The kernel ends an agent this many seconds after its connection has ended.


class AgentLock:
    def __init__(self, state_dir: Path, host: str) -> None:
        self._state_dir = state_dir
        self._path = state_dir / f"{host}.lock"
        self._descriptor: int | None = None

    async def acquire(self) -> None:
        """Wait for the lock.

        An earlier agent exits once its connection is cut, or is killed if frozen.
        """
        deadline = time.monotonic() + protocol.SILENCE + 2 * EXIT_GRACE
        while not self._try_to_acquire():
            if time.monotonic() > deadline:
                raise BackendError(
                    f"another daemon of this installation is using this host, through the agent "
                    f"that holds {self._path}; stop that twin"
                )
            await asyncio.sleep(0.05)

    def renew(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.utime(self._descriptor)

    def remove(self) -> None:
        """Remove the lock file, and the installation's state folder after its last host."""
        self._path.unlink(missing_ok=True)
        remains = (path for path in self._state_dir.rglob("*") if not path.is_dir())
        if all(path == self._state_dir / SITE for path in remains):
            shutil.rmtree(self._state_dir)
            with suppress(OSError):  # The folder stays if another installation has its state in it.
                self._state_dir.parent.rmdir()

    def _try_to_acquire(self) -> bool:
        """Try once to take the lock.

        The file is opened anew, because its holder may have removed it.
        """
        for folder in (self._state_dir.parent, self._state_dir):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _kill_holder_if_frozen(descriptor)
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        with suppress(OSError):  # On a full disk the lock still holds, but cannot be taken over.
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"{os.getpid()} {start_time(os.getpid())}".encode())
        return True


def _kill_holder_if_frozen(descriptor: int) -> None:
    """Kill the lock's holder if it has gone silent. Its runners carry on.

    The start time shows that the pid still belongs to that agent.
    """
    pid, _, started = os.read(descriptor, 200).decode(errors="replace").partition(" ")
    is_silent = time.time() - os.fstat(descriptor).st_mtime > protocol.SILENCE
    if is_silent and pid.isdecimal() and start_time(int(pid)) == started:
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
