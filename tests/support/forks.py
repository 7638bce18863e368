"""Commands as processes of their own, forked from one that has already imported the product.

Importing it is most of a command's cost. The tests of `serve` and `demo`, the benchmarks and the
soak run the real program instead.
"""

import asyncio
import multiprocessing
import os
import signal

from app.cli import main

FORKS = multiprocessing.get_context("forkserver")  # a process has one, with one list of modules
FORKS.set_forkserver_preload(["pytest", "tests.backends.daemon", "tests.support.preloaded"])


class Forked:
    """With the part of `asyncio.subprocess.Process` that tests use."""

    def __init__(self, arguments, env, stdout, stderr):
        self._process = FORKS.Process(target=_run, args=(arguments, env, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:  # afterwards the pid may be another's
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.01)
        return self.returncode


def _run(arguments, env, stdout, stderr):
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644), descriptor)
    main(arguments)
