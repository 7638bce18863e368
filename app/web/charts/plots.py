"""Plots values as areas, lines, columns and dots."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from app.web.charts.axes import COUNT, Tick, TimeRange, Unit

Tone = Literal["accent", "ok", "warn", "bad", "muted"]


class Series(NamedTuple):
    name: str
    values: Sequence[float | None]  # Each slot of the x axis has a value. None leaves a gap.
    tone: Tone = "accent"
    style: Literal["area", "line", "columns"] = "area"


class Threshold(NamedTuple):
    """A level that the values are compared with, such as a job's size."""

    name: str
    value: float


class Dot(NamedTuple):
    """One value at one time, which links to the page at `path`."""

    at: float
    value: float
    tip: str
    path: str
    tone: Tone = "accent"


class Shape(NamedTuple):
    series: Series
    outline: str  # The outline and the fill are SVG paths.
    fill: str


class Slot(NamedTuple):
    x: float
    width: float
    tip: str


@dataclass(frozen=True)
class Plot:
    title: str
    shapes: Sequence[Shape]
    slots: Sequence[Slot]
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    top: float
    limit: Tick | None
    dots: Sequence[tuple[float, float, Dot]] = ()  # Each dot follows its x and its y.
    during: TimeRange | None = None


def over_time(
    title: str,
    during: TimeRange,
    series: Sequence[Series] = (),
    unit: Unit = COUNT,
    *,
    limit: Threshold | None = None,
    dots: Sequence[Dot] = (),
) -> Plot:
    """Each series has a value for each slot of `during`, as `TimeRange.peaks` returns them."""
    starts = during.slot_starts
    edges, names = [*map(during.percent, starts), 100], list(map(during.name, starts))
    highest = max((dot.value for dot in dots), default=0)
    plot = _plot(title, series, edges, names, during.ticks(), unit, limit, highest)
    placed = [(during.percent(dot.at), _y(dot.value, plot.top), dot) for dot in dots]
    return replace(plot, dots=placed, during=during, slots=() if dots else plot.slots)


def by_category(
    title: str,
    series: Sequence[Series],
    names: Sequence[str],
    ticks: Sequence[tuple[float, str]],
    unit: Unit = COUNT,
) -> Plot:
    """`names` names the equal slots of the x axis, and `ticks` labels it from 0 to len(names)."""
    edges = [100 * slot / len(names) for slot in range(len(names) + 1)]
    x_ticks = [Tick(round(100 * at / len(names), 2), label) for at, label in ticks]
    return _plot(title, series, edges, names, x_ticks, unit)


def _plot(
    title: str,
    series: Sequence[Series],
    edges: Sequence[float],
    names: Sequence[str],
    x_ticks: Sequence[Tick],
    unit: Unit,
    limit: Threshold | None = None,
    highest: float = 0,
) -> Plot:
    values = [value or 0 for one in series for value in one.values]
    top = unit.top(max([highest, limit.value if limit else 0, *values]))
    return Plot(
        title,
        shapes=[_shape(one, edges, top) for one in series],
        slots=[
            Slot(round(left, 3), round(right - left, 3), _tip(names[slot], slot, series, unit))
            for slot, (left, right) in enumerate(pairwise(edges))
        ],
        x_ticks=x_ticks,
        y_ticks=[Tick(100 - 50 * step, unit.text(top * step / 2)) for step in range(3)],
        top=top,
        limit=limit and Tick(_y(limit.value, top), f"{limit.name}: {unit.text(limit.value)}"),
    )


def _y(value: float, top: float) -> float:
    return round(100 - 100 * value / top, 2)


def _shape(series: Series, edges: Sequence[float], top: float) -> Shape:
    columns = series.style == "columns"
    gap = 12 / len(series.values) if columns else 0
    outline = fill = ""
    for stretch in _stretches(series):
        points = [
            (x, _y(value, top))
            for slot, value in stretch
            for x in (edges[slot] + gap, edges[slot + 1] - gap)
        ]
        path = "M" + "L".join(f"{x:.2f} {y:.2f}" for x, y in points)
        outline += path
        fill += f"{path}V100H{points[0][0]:.2f}Z"
    return Shape(series, "" if columns else outline, "" if series.style == "line" else fill)


def _stretches(series: Series) -> list[list[tuple[int, float]]]:
    """Group the slots into the pieces that are drawn without a gap."""
    known = [(slot, value) for slot, value in enumerate(series.values) if value is not None]
    if series.style == "columns":
        return [[point] for point in known]
    runs = groupby(enumerate(known), key=lambda item: item[1][0] - item[0])
    return [[point for _, point in run] for _, run in runs]


def _tip(name: str, slot: int, series: Sequence[Series], unit: Unit) -> str:
    known = ((one.name, one.values[slot]) for one in series)
    readings = [f"{label}: {unit.text(value)}" for label, value in known if value is not None]
    return "\n".join([name, *(readings or ["No data"])])
