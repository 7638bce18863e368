"""Treats a reading that fails as unknown, so that it takes down neither a host nor the daemon."""

import logging
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


def measured(read: Callable[[], T]) -> T | None:
    """Return None on any error, since psutil raises many kinds on a kernel newer than itself."""
    try:
        return read()
    except Exception:
        log.debug("a reading of this machine failed", exc_info=True)
        return None
