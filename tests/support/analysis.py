"""Capacity analysis in a thread. In a child, it would import the product anew each time."""

import asyncio

from app.capacity import advisor
from app.capacity.child import ChildFailed


async def _in_thread(work):
    try:
        return await asyncio.to_thread(work, lambda _: None)
    except Exception as error:
        raise ChildFailed(str(error)) from error


def spare_the_child(setattr=setattr):
    setattr(advisor, "in_child", _in_thread)
