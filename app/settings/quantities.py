"""Reads durations and sizes as people type them, and writes them so that they read back exactly."""

import re
from decimal import Decimal

from app.model.units import duration_text, size_text

_TIME_UNITS: dict[str, Decimal | int] = {
    "ms|msecs?|milliseconds?": Decimal("0.001"),
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86400,
    "w|wks?|weeks?": 7 * 86400,
}
_LONGEST = 3650 * 86400
_TERM = rf"(\d{{1,9}}(?:\.\d+)?)\s*({'|'.join(_TIME_UNITS)})(?![a-z])"
_DURATION = rf"0|{_TERM}(?:(?:,| and)?\s*{_TERM})*"

_SIZE_UNITS = {"B": 1} | {
    unit: base**power
    for base, units in ((1000, "kB MB GB TB"), (1024, "KiB MiB GiB TiB"))
    for power, unit in enumerate(units.split(), start=1)
}
_BYTES = {unit.lower().removesuffix("b"): size for unit, size in _SIZE_UNITS.items()}
_SIZE = r"0|(\d{1,18}(?:\.\d+)?)\s*([bB]|[kmgtKMGT][iI]?[bB]?)"
_LARGEST = 2**63 - 1  # SQLite and container engines can hold no larger number.


def parse_duration(value: object) -> float:
    text = str(value).strip().lower()
    if not re.fullmatch(_DURATION, text):
        raise ValueError(f'{value!r} is not a duration; write it like "15s", "10 min" or "1h30m"')
    seconds = sum(
        Decimal(count) * length
        for count, unit in re.findall(_TERM, text)
        for names, length in _TIME_UNITS.items()
        if re.fullmatch(names, unit)
    )
    if seconds > _LONGEST:
        raise ValueError(f"must be {duration_text(_LONGEST)} at most")
    return round(seconds * 1000) / 1000


def exact_duration(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    text = duration_text(whole, parts=4)
    return f"{text if whole else ''}{milliseconds}ms" if milliseconds else text


def parse_size(value: object) -> int:
    if not (found := re.fullmatch(_SIZE, str(value).strip())):
        raise ValueError(f'{value!r} is not a size; write it like "500MB" or "10GB"')
    count, unit = found.groups("0")
    size = int(Decimal(count) * _BYTES.get(unit.lower().removesuffix("b"), 0))
    if size > _LARGEST:
        raise ValueError("this size is too large")
    return size


def exact_size(size: int) -> str:
    """Return the shortest text that parses back to exactly `size`."""
    ways = [f"{size // each}{unit}" for unit, each in _SIZE_UNITS.items() if size % each == 0]
    rounded = size_text(size)
    if re.fullmatch(_SIZE, rounded) and parse_size(rounded) == size:
        return rounded
    return min(ways, key=len)
