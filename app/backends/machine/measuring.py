"""A reading that fails is unknown, and takes down neither its host nor the daemon."""

import logging
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


def measured(read: Callable[[], T]) -> T | None:
    """psutil raises errors of many kinds on a kernel that is newer than itself."""
    try:
        return read()
    except Exception:
        log.debug("a reading of this machine failed", exc_info=True)
        return None
