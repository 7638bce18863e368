"""Provides tasks that end with their block, and threads that do not delay the process's exit."""

import asyncio
import errno
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")

WORKERS = 12


class _Stop(Exception):
    pass


@asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """Yield a task group that is cancelled at the end. The block's own error is not wrapped."""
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
    # A task group drops a cancellation that arrives while the group is ending.
    if task.cancelling() > cancellations:
        raise asyncio.CancelledError
    if failure:
        raise failure


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await `work`, and let a cancellation take effect only after the work has ended."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


async def start_worker_threads() -> None:
    """Start all of `to_thread`'s workers now, since a job that forks could later take every pid."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WORKERS))
    all_started = threading.Barrier(WORKERS)
    await asyncio.gather(*(asyncio.to_thread(all_started.wait) for _ in range(WORKERS)))


def in_own_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run work that may take long in a new thread, and return a future of its result.

    `to_thread` is unsuitable, because it has few workers and the process waits for them at exit.
    """
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError as error:  # A job has taken all the pids, and callers must survive that.
        raise BlockingIOError(errno.EAGAIN, str(error)) from None
    return asyncio.wrap_future(result)
