"""Runs long computations in a child process of low priority, so that the daemon never stalls."""

from collections.abc import Callable
from typing import TypeVar

from app import version
from app.child import ChildFailed, Progress, run_in_child
from app.tasks import in_own_thread

__all__ = ["ChildFailed", "Progress", "in_child"]

T = TypeVar("T")

_NICENESS = 10


async def in_child(task: Callable[[Progress], T], progress: Progress = lambda _: None) -> T:
    """Return the result of `task`, which must pickle. Any failure is raised as ChildFailed."""
    if not version.was_replaced():
        return await run_in_child(task, progress, niceness=_NICENESS)
    # After an upgrade a child would run the new version, which could misread the task.
    try:
        return await in_own_thread(lambda: task(lambda _: None))
    except Exception as error:
        raise ChildFailed(str(error) or repr(error)) from error
