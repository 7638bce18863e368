"""Exponential back-off, for everything that waits longer after each failure."""

_MAX_DOUBLINGS = 64  # A failure count has no bound, and a float would overflow.


def backoff_delay(failures: int, *, first: float, longest: float) -> float:
    """Return `first` after one failure, and twice as much after each further failure in a row."""
    return min(first * 2.0 ** min(max(failures - 1, 0), _MAX_DOUBLINGS), longest)
