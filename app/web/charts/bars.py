"""Lays out horizontal bars: the steps of a job, the jobs of a machine, and shares of a whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from app.web.charts.axes import TimeRange
from app.web.charts.plots import Tone


class Bar(NamedTuple):
    """Something that lasted from `start` to `end`. It links to the page at `path`, if given."""

    start: float
    end: float
    name: str
    tip: str
    tone: Tone = "accent"
    path: str | None = None
    note: str = ""  # A waterfall shows this text beside the name.


class PlacedBar(NamedTuple):
    x: float
    width: float
    row: int
    bar: Bar


@dataclass(frozen=True)
class BarChart:
    title: str
    bars: Sequence[PlacedBar]
    during: TimeRange | None = None

    @property
    def rows(self) -> int:
        return max((placed.row for placed in self.bars), default=0) + 1


def waterfall(title: str, during: TimeRange, bars: Iterable[Bar]) -> BarChart:
    """Give each bar a row of its own, in the order given."""
    return BarChart(title, [_placed(during, row, bar) for row, bar in enumerate(bars)], during)


def lanes(title: str, during: TimeRange, bars: Iterable[Bar]) -> BarChart:
    """Put each bar in the first row that is free, so that the rows show how many overlapped."""
    free_at: list[float] = []
    placed = []
    for bar in sorted(bars, key=lambda bar: bar.start):
        row = next((row for row, at in enumerate(free_at) if at <= bar.start), len(free_at))
        free_at[row : row + 1] = [bar.end]
        placed.append(_placed(during, row, bar))
    return BarChart(title, placed, during)


def blocks(title: str, total: float, bars: Sequence[Bar]) -> BarChart:
    """Lay the bars end to end in one row, which stands for `total` or, if more, for their sum."""
    lengths = [bar.end - bar.start for bar in bars]
    scale = 100 / (max(total, sum(lengths)) or 1)
    placed = zip(accumulate(lengths, initial=0.0), lengths, bars, strict=False)
    return BarChart(
        title,
        [PlacedBar(round(x * scale, 3), round(n * scale, 3), 0, bar) for x, n, bar in placed],
    )


def _placed(during: TimeRange, row: int, bar: Bar) -> PlacedBar:
    left = during.percent(bar.start)
    return PlacedBar(left, round(max(during.percent(bar.end) - left, 0), 3), row, bar)
