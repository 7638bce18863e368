"""Runs a Python function in a short-lived child process.

The child ends with the call that started it, and by itself if the daemon dies. `multiprocessing`
is not used, because it would leave a tracker process running for as long as the daemon does.
"""

import asyncio
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TypeVar, cast

from app.tasks import in_own_thread

T = TypeVar("T")
Progress = Callable[[float], None]  # A task calls this with the share of its work that is done.


class ChildFailed(Exception):
    pass


async def run_in_child(
    task: Callable[[Progress], T], progress: Progress = lambda _: None, *, niceness: int = 0
) -> T:
    """Return the result of `task`, which must pickle. Any failure is raised as ChildFailed.

    The task is sent through a pipe and the child's output is discarded, so a task may hold secrets.
    """
    child = _start(niceness)
    assert child.stdin and child.stdout
    replies = child.stdout
    try:
        await asyncio.to_thread(_send, child.stdin, task)
        while True:
            match await in_own_thread(lambda: pickle.load(replies)):
                case ("progress", share):
                    progress(share)
                case ("failed", why):
                    raise ChildFailed(why)
                case ("done", result):
                    return cast(T, result)
    except (EOFError, OSError, pickle.UnpicklingError):
        raise ChildFailed("the child process ended early") from None
    finally:
        child.kill()
        await asyncio.to_thread(_reap, child)


def _start(niceness: int) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(niceness)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise ChildFailed(f"a child process could not be started: {error}") from None


def _reap(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:  # Leaving the block closes the pipes and waits.
        pass


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _serve(niceness: int) -> None:
    os.nice(niceness)
    parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Anything that a library prints would corrupt the replies.
    try:
        task = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent).start()
        _send(parent, ("done", task(lambda share: _send(parent, ("progress", share)))))
    except Exception as error:
        _send(parent, ("failed", str(error) or repr(error)))


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
