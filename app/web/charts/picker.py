"""Reads the range of time that a page's address asks for."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from aiohttp import web
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from app.capacity import sampler
from app.settings.quantities import parse_duration
from app.web.charts.axes import TimeRange
from app.web.inputs import parsed

PRESETS = ("1h", "6h", "24h", "7d", "30d")
SHORTEST = 60


def _in_utc(when: datetime) -> datetime:
    if not 1990 <= when.year <= 2200:
        raise ValueError("should lie between the years 1990 and 2200")
    return when.replace(tzinfo=when.tzinfo or UTC)


_Moment = Annotated[datetime, AfterValidator(_in_utc)]


class RangeQuery(BaseModel):
    range: Annotated[float, BeforeValidator(parse_duration)] | None = None
    start: _Moment | None = Field(None, alias="from")
    end: _Moment | None = Field(None, alias="to")


@dataclass(frozen=True)
class RangePicker:
    """The chosen range, and the links that lead to other ranges of the same page."""

    during: TimeRange
    preset: str | None  # This is None unless the range is one of `PRESETS`, up to now.
    kept: Mapping[str, str]  # The links keep these other fields of the query.
    now: float
    presets = PRESETS

    @property
    def earlier(self) -> dict[str, str]:
        return self.query(self.during.start - self.during.length, self.during.start)

    @property
    def later(self) -> dict[str, str] | None:
        end = min(self.during.end + self.during.length, self.now)
        return self.query(end - self.during.length, end) if self.during.end < self.now else None

    def query(self, start: float, end: float) -> dict[str, str]:
        return {**self.kept, **range_query(start, end)}


def range_query(start: float, end: float) -> dict[str, str]:
    """Return the query that asks a page for this range."""
    times = {"from": start, "to": end}
    return {key: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M}" for key, at in times.items()}


def range_picker(query: Mapping[str, str], now: float, default: str) -> RangePicker:
    """Read `range=6h`, or `from` and `to`, which are in UTC unless they name an offset."""
    asked = parsed(query, RangeQuery)
    length = max(parse_duration(default) if asked.range is None else asked.range, SHORTEST)
    end = asked.end.timestamp() if asked.end else now
    start = asked.start.timestamp() if asked.start else end - length
    if start >= end:
        raise web.HTTPBadRequest(text=f"from: should be before {'`to`' if asked.end else 'now'}.")
    named = (preset for preset in PRESETS if parse_duration(preset) == length)
    return RangePicker(
        # Samples come a little over a minute apart, so slots of one minute would show false gaps.
        TimeRange(start, end, least_slot=2 * sampler.INTERVAL),
        preset=None if asked.start or asked.end else next(named, None),
        kept={key: text for key, text in query.items() if key not in ("range", "from", "to")},
        now=now,
    )
