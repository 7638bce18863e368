"""Background work: tasks that end with their block, and threads that delay no exit."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")


class _Stop(Exception):
    pass


@asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that cancels its tasks at the end. The block's own error is not wrapped."""
    failure, task = None, asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        async with asyncio.TaskGroup() as tasks:
            try:
                yield tasks
            except Exception as error:
                failure = error
            raise _Stop
    except* _Stop:
        pass
    if task.cancelling() > cancellations:  # A task group drops one that comes while it is ending.
        raise asyncio.CancelledError
    if failure:
        raise failure


async def uninterrupted(work: Awaitable[T]) -> T:
    """A cancellation takes effect once the work has ended."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


def in_own_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """For a wait of any length: `to_thread` has few workers, and the process outwaits them all."""
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)
