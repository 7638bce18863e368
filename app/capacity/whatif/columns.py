"""Parses a trace's times, durations and sizes, as the spreadsheets of any country write them.

A column is read in every format that fits all its cells, so one `9/15/2025` shows that `9/4/2025`
is in September. If two formats fit and give different values, the column is refused.
"""

import contextlib
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial

from app.capacity.series import DAY, HOUR
from app.settings.quantities import parse_size

MAX_DURATION = 35 * DAY  # GitHub cancels a run that lasts longer than this.
_MOST_CPUS = 4096
_FEWEST_BARE_BYTES = 10**6
_WHOLE_NUMBERS_NEEDED = 3  # This many whole numbers show that a column has no fractions.

_DATE = re.compile(r"(\d+)([-/.])(\d\d?)[-/.](\d+),?[T ]+(\d\d?)(:.+?)(?:\s?([AP])M)?(?: ?UTC)?")
_CLOCK = re.compile(r"(\d+):([0-5]?\d):([0-5]?\d(?:[.,]\d+)?)")
_SPACED = re.compile(r"(?<=\d)[ '’\xa0\u202f](?=\d{3}(?!\d))| ?s$")  # noqa: RUF001
_GROUPED = {
    mark: re.compile(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^\d{mark}]\d+)?") for mark in ".,"
}
_LIKE_THIS = "write it like 2025-09-04T17:25:47Z"


class _Column(ABC):
    def __init__(self, *ways: Callable[[str], float]) -> None:
        self._readings = {way: array("d") for way in ways}
        # This is the line and the text of the first cell that can be read in two ways.
        self._doubted: tuple[int, str] | None = None

    def add(self, line: int, cell: str) -> None:
        for way, values in list(self._readings.items()):
            try:
                values.append(way(cell))
            except ValueError:
                del self._readings[way]
                if not self._readings:
                    raise
        if not self._doubted and len({values[-1] for values in self._readings.values()}) > 1:
            self._doubted = line, cell

    def values(self) -> Sequence[float]:
        first, *others = self._readings.values()
        return self._settle(*self._doubted) if others and self._doubted else first

    @abstractmethod
    def _settle(self, line: int, cell: str) -> Sequence[float]:
        """Choose between two readings that differ at this cell, or refuse."""


class Times(_Column):
    def __init__(self) -> None:
        super().__init__(partial(_time, day_first=True), partial(_time, day_first=False))

    def _settle(self, line: int, cell: str) -> Sequence[float]:
        raise ValueError(
            f"line {line}: queued_at {shown(cell)} may have its day or its month first; "
            + _LIKE_THIS
        )


class Durations(_Column):
    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        super().__init__(partial(_duration, point="."), self._with_decimal_comma)

    def _with_decimal_comma(self, cell: str) -> float:
        """Read a comma as the decimal mark, or a point in a comma-separated cell with no comma."""
        as_exported = self._delimiter == "," and "," not in cell
        return _duration(cell, point="." if as_exported else ",")

    def _settle(self, line: int, cell: str) -> Sequence[float]:
        """Choose a reading by the cells that can be read in only one way, or raise ValueError."""
        one, other = self._readings.values()
        plain = [a for a, b in zip(one, other, strict=True) if a == b]
        if self._delimiter == "," and not all(map(float.is_integer, plain)):
            return one
        grouped = max(one, other, key=sum)
        small = len(plain) >= _WHOLE_NUMBERS_NEEDED and max(plain) < 1000
        if small and all(map(float.is_integer, grouped)):
            return grouped
        raise ValueError(
            f"line {line}: duration_s {cell} may have a thousands separator or three decimals; "
            "write it without the separator, and with two decimals at most"
        )


@lru_cache(maxsize=256)  # The jobs of one run often have the same time.
def _time(cell: str, day_first: bool) -> float:
    if re.fullmatch(r"\d{10}(\.\d+)?", cell):
        return float(cell)
    if found := _DATE.fullmatch(cell.upper()):
        year, mark, month, day, hour, rest, half = found.groups()
        if len(year) <= 2:
            if len(day) != 4 and mark == "-":
                raise ValueError(
                    f"queued_at {shown(cell)} may have its year first or last; {_LIKE_THIS}"
                )
            year, day = day if len(day) == 4 else f"20{day}", year
            if not day_first and mark != ".":  # A date with dots always has its day first.
                month, day = day, month
        if half:
            hour = str(int(hour) % 12 + 12 * (half == "P"))
        with contextlib.suppress(ValueError):
            when = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}")
            if 1970 <= when.year < 3000:
                return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    raise ValueError(f"queued_at {shown(cell)} is not a date with a time; {_LIKE_THIS}")


def _duration(cell: str, point: str) -> float:
    if clock := _CLOCK.fullmatch(cell):
        hours, minutes, rest = (float(part.replace(",", ".")) for part in clock.groups())
        if (total := hours * HOUR + minutes * 60 + rest) <= MAX_DURATION:
            return total
    elif re.fullmatch(r"\d+:\d\d", cell):
        raise ValueError(f"duration_s {cell} may be hours or minutes; write it like 0:05:00")
    text, thousands = cell, "," if point == "." else "."
    if not cell.isdecimal():
        text = _SPACED.sub("", cell)
        if _GROUPED[thousands].fullmatch(text):
            text = text.replace(thousands, "")
    with contextlib.suppress(ValueError):
        if (
            thousands not in text
            and 0 <= (seconds := float(text.replace(",", "."))) <= MAX_DURATION
        ):
            return seconds
    raise ValueError(
        f"duration_s {shown(cell)} should be seconds, from 0 to {MAX_DURATION}, "
        "and written like the others"
    )


def read_cpus(cell: str) -> float | None:
    with contextlib.suppress(ValueError):
        if 0 <= (cpus := float(cell.replace(",", ".") or 0)) <= _MOST_CPUS:
            return cpus or None
    raise ValueError(f"cpus {shown(cell)} should be a number of CPUs, like 2 or 0.5")


def read_memory(cell: str) -> int | None:
    """Parse a memory size. A bare number means bytes, and is refused if it is too small."""
    digits = re.sub(r"[\s.,'](?=\d{3}(?!\d))", "", cell)
    if digits.isdecimal() and int(digits) >= _FEWEST_BARE_BYTES:
        return parse_size(f"{digits}B")
    if not re.match(r"[1-9]\d{0,2}[.,]\d{3}(?!\d)", cell):  # 1.500MB could mean 1.5 MB or 1500 MB.
        with contextlib.suppress(ValueError):
            return parse_size(cell.replace(",", ".") or "0") or None
    raise ValueError(f"memory {shown(cell)} should be a size with its unit, like 512MB or 6GB")


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else f"{cell[:60]}…")
