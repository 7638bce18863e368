"""Long computations run in a short-lived process of low priority, so the daemon never stalls.

The child ends with the call that started it, and by itself if the daemon dies. This is not
`multiprocessing`, which would leave a tracker process running for as long as the daemon does.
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

from app import version
from app.tasks import in_own_thread

T = TypeVar("T")
Progress = Callable[[float], None]  # hears the share that is done

_NICENESS = 10


class ChildFailed(Exception):
    pass


async def in_child(task: Callable[[Progress], T], progress: Progress = lambda _: None) -> T:
    """Return what `task`, which must pickle, returns. Whatever it raises becomes ChildFailed."""
    if version.was_replaced():  # A child would be of the new version, and could misread the task.
        return await _in_thread(task)
    child = _start()
    assert child.stdin and child.stdout
    try:
        await asyncio.to_thread(_send, child.stdin, task)
        while True:
            match await asyncio.to_thread(pickle.load, child.stdout):
                case ("progress", share):
                    progress(share)
                case ("failed", why):
                    raise ChildFailed(why)
                case ("done", result):
                    return cast(T, result)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        raise ChildFailed("its process ended early") from None
    finally:
        child.kill()
        await asyncio.to_thread(_reap, child)


async def _in_thread(task: Callable[[Progress], T]) -> T:
    try:
        return await in_own_thread(lambda: task(lambda _: None))
    except Exception as error:
        raise ChildFailed(str(error) or repr(error)) from error


def _start() -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    try:
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
    except OSError as error:
        raise ChildFailed(f"its process could not be started: {error}") from None


def _reap(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:  # closes the pipes, and waits
        pass


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _serve() -> None:
    os.nice(_NICENESS)
    task = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent).start()
    parent = sys.stdout.buffer
    try:
        _send(parent, ("done", task(lambda share: _send(parent, ("progress", share)))))
    except Exception as error:
        _send(parent, ("failed", str(error) or repr(error)))


if __name__ == "__main__":
    _serve()
