"""Computes a chart's geometry, in percent of its plot. The `chart` macro draws it as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

Tone = Literal["accent", "warn", "muted"]
SeriesStyle = Literal["area", "line", "bars"]


class Series(NamedTuple):
    name: str
    values: Sequence[float | None]  # Each slot of the x axis has a value. None leaves a gap.
    tone: Tone = "accent"
    style: SeriesStyle = "area"


class Tick(NamedTuple):
    at: float
    text: str


class Shape(NamedTuple):
    series: Series
    outline: str  # The outline and the fill are SVG paths.
    fill: str


@dataclass(frozen=True)
class Chart:
    title: str
    shapes: Sequence[Shape]
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    tips: Sequence[str]  # Each slot has a tip, which is shown on hover.


def chart(
    title: str,
    series: Sequence[Series],
    slots: Sequence[str],
    ticks: Sequence[tuple[float, str]],
    text: Callable[[float], str] = "{:,g}".format,
) -> Chart:
    """`slots` names the equal steps of the x axis, and `ticks` labels it from 0 to len(slots)."""
    top = _round_up(max((value or 0 for one in series for value in one.values), default=0))
    return Chart(
        title,
        shapes=[_shape(one, top) for one in series],
        x_ticks=[Tick(round(100 * at / len(slots), 2), label) for at, label in ticks],
        y_ticks=[Tick(100 - 50 * step, text(top * step / 2)) for step in range(3)],
        tips=[_tip(name, slot, series, text) for slot, name in enumerate(slots)],
    )


def _round_up(peak: float) -> float:
    """Return a round number at or above `peak`, whose half is a whole number."""
    unit = 10 ** math.floor(math.log10(max(peak / 2, 1)))
    return float(next(top for step in (2, 4, 6, 8, 10, 12, 16, 20) if (top := step * unit) >= peak))


def _shape(series: Series, top: float) -> Shape:
    width = 100 / len(series.values)
    gap = width * 0.12 if series.style == "bars" else 0
    outline = fill = ""
    for stretch in _stretches(series):
        points = [
            (x, 100 - 100 * value / top)
            for slot, value in stretch
            for x in (slot * width + gap, (slot + 1) * width - gap)
        ]
        path = "M" + "L".join(f"{x:.2f} {y:.2f}" for x, y in points)
        outline += path
        fill += f"{path}V100H{points[0][0]:.2f}Z"
    return Shape(
        series, "" if series.style == "bars" else outline, "" if series.style == "line" else fill
    )


def _stretches(series: Series) -> list[list[tuple[int, float]]]:
    """Group the slots into the pieces that are drawn without a gap."""
    known = [(slot, value) for slot, value in enumerate(series.values) if value is not None]
    if series.style == "bars":
        return [[point] for point in known]
    runs = groupby(enumerate(known), key=lambda item: item[1][0] - item[0])
    return [[point for _, point in run] for _, run in runs]


def _tip(name: str, slot: int, series: Sequence[Series], text: Callable[[float], str]) -> str:
    readings = [
        f"{one.name}: {text(value)}" for one in series if (value := one.values[slot]) is not None
    ]
    return "\n".join([name, *(readings or ["No data"])])
