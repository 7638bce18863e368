"""Computes the geometry of charts, in percent of their plots. `charts.html` draws them as SVG.

A chart of `plots` shows values, and a chart of `bars` shows what lasted from one time to another.
Charts that are given the same `TimeRange` share one time axis.
"""
