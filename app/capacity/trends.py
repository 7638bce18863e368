"""Finds the latest change in a series of runs, and claims it only if it stands out from the noise.

The runs are split into the latest few and the rest, at several places. A split counts if the two
parts differ by enough to matter, and if chance would hardly ever sort the runs in this way.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import comb
from statistics import fmean, median
from typing import NamedTuple

RUNS_BEFORE = 5
RUNS_AFTER = 3
LEAST_FACTOR = 1.2
# Many splits of many series are tried, so that the usual 5% would claim a trend in most tables.
MOST_CHANCE = 3e-4
CLEAR_GAP = 3  # A gap of this many times the parts' own spread is clear even in a few runs.
RUNS_COMPARED = 100


class Shift(NamedTuple):
    first_run: int  # This is the index of the first run at the new level.
    before: float
    after: float


def latest_shift(
    values: Sequence[float], least_difference: float, *, is_rate: bool = False
) -> Shift | None:
    """Return the latest change of level in `values`, which has the oldest run first.

    The level is the median. For a rate, each value is 0 or 1, and the level is the mean.
    """
    level: Callable[[Sequence[float]], float] = fmean if is_rate else median
    for count in _splits(len(values)):
        before, after = _spread_out(values[:-count]), _spread_out(values[-count:])
        old, new = level(before), level(after)
        if not _matters(old, new, least_difference):
            continue
        moved = [(value > (old + new) / 2) == (new > old) for value in (*before, *after)]
        clear = not is_rate and _gap(before, after) > CLEAR_GAP * max(map(_width, (before, after)))
        if not clear and _chance(moved, len(after)) > MOST_CHANCE:
            continue
        index = _best_split([(value > (old + new) / 2) == (new > old) for value in values])
        # A level that rose and fell again has changed twice, and the second change is the news.
        if later := latest_shift(values[index:], least_difference, is_rate=is_rate):
            return later._replace(first_run=index + later.first_run)
        shift = Shift(index, level(values[:index]), level(values[index:]))
        if _matters(shift.before, shift.after, least_difference):
            return shift
    return None


def _spread_out(values: Sequence[float]) -> Sequence[float]:
    return values[:: -(-len(values) // RUNS_COMPARED)]


def _splits(runs: int) -> Iterator[int]:
    """Yield how many of the latest runs to compare with the rest."""
    count = RUNS_AFTER
    while count <= runs - RUNS_BEFORE:
        yield count
        count += 1 + count // 4


def _matters(old: float, new: float, least_difference: float) -> bool:
    return abs(new - old) >= least_difference and max(old, new) >= LEAST_FACTOR * min(old, new)


def _width(values: Sequence[float]) -> float:
    return max(values) - min(values)


def _gap(one: Sequence[float], other: Sequence[float]) -> float:
    return max(min(one) - max(other), min(other) - max(one))


def _chance(moved: Sequence[bool], latest: int) -> float:
    """Return how likely a shuffle is to put this many moved runs among the `latest` (Fisher)."""
    total, least = sum(moved), sum(moved[-latest:])
    ways = sum(
        comb(total, count) * comb(len(moved) - total, latest - count)
        for count in range(least, latest + 1)
    )
    return ways / comb(len(moved), latest)


def _best_split(moved: Sequence[bool]) -> int:
    """Return the index that best separates the runs that moved from those that did not."""
    share = fmean(moved)
    excess = list(accumulate((each - share for each in moved), initial=0.0))
    return min(range(1, len(moved) - RUNS_AFTER + 1), key=excess.__getitem__)
