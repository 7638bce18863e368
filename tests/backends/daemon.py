"""A process backend in a process of its own, which can be another user's, and can be killed."""

import asyncio
import concurrent.futures.thread  # noqa: F401 - another user may be unable to import these later
import encodings.idna  # noqa: F401
import os
import pwd
import signal
import sys

import app.backends.process  # noqa: F401
from app.backends.registry import open_backend
from app.scaler.hosts.backend import BackendError, HostConfig
from tests.support.forks import FORKS

CHANGES = {"os.mkdir", "os.rename", "os.chmod", "os.remove", "os.rmdir", "subprocess.Popen"}
READS = {"open", "os.listdir", "os.scandir"}
FILES = ("/tmp", "/private/tmp", "/proc/self/mountinfo")


class Daemon:
    """Has the backend's methods, which raise EOFError once it is dead."""

    def __init__(self, settings, install_id, user=None):
        self._pipe, theirs = FORKS.Pipe()
        arguments = theirs, settings, install_id, user
        self._process = FORKS.Process(target=_main, args=arguments)
        self._process.start()
        theirs.close()

    async def __aenter__(self):
        return self

    @property
    def was_killed(self):
        self._process.join()
        return self._process.exitcode == -signal.SIGKILL

    async def __aexit__(self, *_):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def __getattr__(self, method):
        async def call(*arguments):
            self._pipe.send((method, arguments))
            result = await asyncio.to_thread(self._pipe.recv)
            if isinstance(result, BackendError):
                raise result
            return result

        return call


def _main(pipe, settings, install_id, user):
    os.umask(0o077)
    if user:
        account = pwd.getpwnam(user)
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    asyncio.run(_serve(pipe, HostConfig.of("local", settings, install_id)))


async def _serve(pipe, config):
    async with open_backend(config) as backend:
        backend.strike_at = Faults().strike_at
        while True:
            method, arguments = await asyncio.to_thread(pipe.recv)
            try:
                pipe.send(await getattr(backend, method)(*arguments))
            except BackendError as error:
                pipe.send(error)


class Faults:
    """Strikes just before a given operation on files or processes, counted from now."""

    def __init__(self):
        self._countdown, self._error = 0, None
        sys.addaudithook(self._count)

    async def strike_at(self, step, error=None):
        """With an errno, or else with SIGKILL. Returns whether the last strike came."""
        struck, self._countdown, self._error = self._countdown == 0, step, error
        return struck

    def _count(self, event, arguments):
        is_read = self._error and event in READS and str(arguments[0]).startswith(FILES)
        if self._countdown > 0 and (event in CHANGES or is_read):
            self._countdown -= 1
            if self._countdown == 0 and self._error:
                raise OSError(self._error, os.strerror(self._error))
            if self._countdown == 0:
                os.kill(os.getpid(), signal.SIGKILL)
