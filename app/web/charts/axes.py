"""Chooses the ticks of a time axis and of a value axis."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from app.capacity.series import DAY, HOUR
from app.model.units import duration_text, size_text

MOST_TICKS = 5  # More labels than this would touch on a phone.
MOST_SLOTS = 120

_ROUND_SECONDS = (
    *(1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 3, 5, 10, 15, 30)),
    *(HOUR * hours for hours in (1, 2, 3, 6, 12)),
    *(DAY * days for days in (1, 2, 3, 7, 14, 28, 91)),
)


class Tick(NamedTuple):
    at: float
    text: str


def round_seconds(least: float) -> float:
    """Return the shortest round length of time that is not below `least`."""
    years = 364 * DAY * math.ceil(least / (364 * DAY))
    return next((seconds for seconds in _ROUND_SECONDS if seconds >= least), years)


def round_number(least: float) -> float:
    """Return the lowest round number that is not below `least`, which must be positive."""
    unit = 10.0 ** math.floor(math.log10(least))
    return next(step * unit for step in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * unit >= least)


class Unit(NamedTuple):
    """A unit says how to write a value, and which values may label an axis."""

    text: Callable[[float], str]
    least_step: float
    rounded_up: Callable[[float], float] = round_number

    def top(self, peak: float) -> float:
        """Return the end of an axis that holds `peak`, and whose middle is a round value."""
        return 2 * self.rounded_up(max(peak / 2, self.least_step))


COUNT = Unit("{:,.0f}".format, 1)
DECIMAL = Unit(lambda value: f"{round(value, 2):,g}", 0.1)
PERCENT = Unit("{:.0f}%".format, 50)
BYTES = Unit(size_text, 1e6)
SECONDS = Unit(duration_text, 1, round_seconds)


@dataclass(frozen=True)
class TimeRange:
    """A time axis. It is cut into slots of a round length, and a chart has a value for each."""

    start: float
    end: float
    elapsed: bool = False  # The labels count from `start`, and do not give the time of day.
    least_slot: float = 1  # A slot is no shorter than the time between two samples.

    @property
    def length(self) -> float:
        return max(self.end - self.start, 1)

    @property
    def slot_length(self) -> float:
        return round_seconds(max(self.length / MOST_SLOTS, self.least_slot))

    @cached_property
    def slot_starts(self) -> list[float]:
        """Slots start at round times, so that past slots do not change between refreshes."""
        return self._round_times(self.slot_length, math.floor)

    def percent(self, at: float) -> float:
        return round(min(max(100 * (at - self.start) / self.length, 0), 100), 3)

    def slot_of(self, at: float) -> int:
        """Return the slot that holds a time. A time outside the range gets the nearest slot."""
        return max(bisect_right(self.slot_starts, at) - 1, 0)

    def peaks(self, samples: Iterable[tuple[float, float | None]]) -> list[float | None]:
        """Return the highest of the (time, value) samples in each slot, or None if it has none."""
        peaks: list[float | None] = [None] * len(self.slot_starts)
        for at, value in samples:
            if value is not None and self.slot_starts[0] <= at <= self.end:
                slot = self.slot_of(at)
                peaks[slot] = max(value, peaks[slot] or 0)
        return peaks

    def ticks(self) -> list[Tick]:
        times = self._round_times(round_seconds(self.length / MOST_TICKS), math.ceil)
        return [Tick(self.percent(at), self._tick_text(at)) for at in times]

    def name(self, at: float) -> str:
        if self.elapsed:
            return f"{duration_text(at - self.start)} in"
        return moment_text(at, seconds=self.slot_length < 60)

    def _round_times(self, step: float, rounded: Callable[[float], int]) -> list[float]:
        origin = self.start if self.elapsed else 0
        first = rounded((self.start - origin) / step)
        last = math.ceil((self.start + self.length - origin) / step)
        return [origin + count * step for count in range(first, last)]

    def _tick_text(self, at: float) -> str:
        if self.elapsed:
            return duration_text(at - self.start)
        when = datetime.fromtimestamp(at, UTC)
        if at % DAY == 0:
            return f"{when:%b} {when.day}" + (f", {when.year}" if self.length > 365 * DAY else "")
        return f"{when:%H:%M:%S}" if when.second else f"{when:%H:%M}"


def moment_text(at: float, seconds: bool = False) -> str:
    when = datetime.fromtimestamp(at, UTC)
    return f"{when:%a %b} {when.day}, {when:%H:%M}{f'{when::%S}' if seconds else ''} UTC"
