"""Background tasks that end with the block that started them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class _Stop(Exception):
    pass


@asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that cancels its tasks at the end. The block's own error is not wrapped."""
    failure = None
    try:
        async with asyncio.TaskGroup() as tasks:
            try:
                yield tasks
            except Exception as error:
                failure = error
            raise _Stop
    except* _Stop:
        pass
    if failure:
        raise failure
