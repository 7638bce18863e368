"""Computes the geometry of charts, in percent of their plots. `charts.html` draws them as SVG.

A chart of `plots` shows values, and a chart of `bars` shows what lasted from one time to another.
Charts that are given the same `TimeRange` share one time axis.
"""

from typing import Any

from app.web.charts.axes import COUNT
from app.web.charts.plots import Plot as Chart
from app.web.charts.plots import Series, by_category

__all__ = ["Chart", "Series", "chart"]


def chart(title: str, series: Any, names: Any, ticks: Any, _text: object = None) -> Chart:
    series = [one._replace(style=one.style.replace("bars", "columns")) for one in series]
    return by_category(title, series, names, ticks, COUNT)
