"""Long computations run in a short-lived process of low priority, so the daemon never stalls.

The child ends with the call that started it, and by itself if the daemon dies.
"""

import asyncio
import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
Progress = Callable[[float], None]  # hears the share that is done

_NICENESS = 10
_HEADER = 8  # bytes, which give the length of a message


class ChildFailed(Exception):
    pass


async def in_child(task: Callable[[Progress], T], progress: Progress = lambda _: None) -> T:
    """Return what `task`, which must pickle, returns. Whatever it raises becomes ChildFailed."""
    pipe = asyncio.subprocess.PIPE
    try:
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, start_new_session=True
        )
    except OSError as error:
        raise ChildFailed(f"its process could not be started: {error}") from None
    assert child.stdin and child.stdout
    try:
        child.stdin.write(pickle.dumps(task))
        while True:
            length = int.from_bytes(await child.stdout.readexactly(_HEADER))
            match pickle.loads(await child.stdout.readexactly(length)):
                case ("progress", share):
                    progress(share)
                case ("failed", why):
                    raise ChildFailed(why)
                case ("done", result):
                    return result  # type: ignore[no-any-return]
    except asyncio.IncompleteReadError:
        raise ChildFailed("its process ended early") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        child.stdin.close()
        await child.wait()


def _send(kind: str, value: Any) -> None:
    message = pickle.dumps((kind, value))
    sys.stdout.buffer.write(len(message).to_bytes(_HEADER) + message)
    sys.stdout.buffer.flush()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _serve() -> None:
    os.nice(_NICENESS)
    task = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent).start()
    try:
        _send("done", task(partial(_send, "progress")))
    except Exception as error:
        _send("failed", str(error) or repr(error))


if __name__ == "__main__":
    _serve()
