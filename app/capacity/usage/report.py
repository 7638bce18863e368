"""Adds up a month of self-hosted jobs by repo, workflow, pool or host."""

import calendar
import csv
import re
from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, fields
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal, TextIO

from app.capacity.series import HOUR
from app.capacity.spreadsheet import as_text
from app.model.labels import github_hosted
from app.store.totals import DayTotals, totals_between

UsageKey = Literal["repo", "workflow", "pool", "host"]

UNKNOWN = "(none)"
MAX_PRICE = 1000
_OUTCOMES = {
    "success": "succeeded",
    "failure": "failed",
    "timed_out": "failed",
    "cancelled": "cancelled",
}
_SUMMED = ("jobs", "duration_s", "billable_minutes", "wait_s", "measured_jobs", "cpu_s")


@dataclass(frozen=True, slots=True)
class UsageRow:
    name: str
    jobs: int
    minutes: float
    cpu_hours: float | None  # This covers the measured jobs, and is None if there were none.
    measured_jobs: int
    wait_mean_s: float | None
    succeeded: int
    failed: int
    cancelled: int
    billable_minutes: int  # Each job is rounded up to a whole minute, as GitHub does.
    cost: float | None  # This is None if no price was given.


@dataclass(frozen=True, slots=True)
class UsageReport:
    month: str
    by: UsageKey
    price: float | None  # This is the price of one minute.
    rows: list[UsageRow]  # The row with the most minutes comes first.
    total: UsageRow
    minutes_by_day: list[float]


def parse_month(text: str | None, now: float) -> date:
    """Return the first day of the month in `text`, or by default of the present month in UTC."""
    if not text:
        return datetime.fromtimestamp(now, UTC).date().replace(day=1)
    if not (found := re.fullmatch(r"(2\d{3})[-/](0?[1-9]|1[0-2])", text.strip())):
        raise ValueError(f"{text!r} is not a month; write it like 2026-11")
    return date(int(found[1]), int(found[2]), 1)


def parse_price(text: str | None) -> float | None:
    try:
        price = float(text.strip("$€£ ").replace(",", ".")) if text else None
    except ValueError:
        price = -1
    if price is not None and not 0 <= price <= MAX_PRICE:
        raise ValueError(f"{text!r} is not a price per minute; write it like 0.006")
    return price


def usage_report(path: Path, month: date, by: UsageKey, price: float | None) -> UsageReport:
    days = calendar.monthrange(month.year, month.month)[1]
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    total, minutes = Counter[str](), [0.0] * days
    for day in totals_between(path, month, month.replace(day=days)):
        if day.host or not github_hosted(day.labels):
            figures = {name: getattr(day, name) for name in _SUMMED}
            figures[_OUTCOMES.get(day.conclusion, "other")] = day.jobs
            sums[_name(day, by)].update(figures)
            total.update(figures)
            minutes[day.day.day - 1] += day.duration_s / 60
    rows = [_row(name, figures, price) for name, figures in sums.items()]
    rows.sort(key=lambda row: (-row.minutes, row.name))
    by_day = [round(each, 2) for each in minutes]
    return UsageReport(f"{month:%Y-%m}", by, price, rows, _row("Total", total, price), by_day)


def _name(day: DayTotals, by: UsageKey) -> str:
    """Return a row's name. A workflow's name includes its repo, as many workflows are named CI."""
    name = getattr(day, by) or UNKNOWN
    return f"{day.repo}: {name}" if by == "workflow" else name


def _row(name: str, sums: Counter[str], price: float | None) -> UsageRow:
    return UsageRow(
        name=name,
        jobs=sums["jobs"],
        minutes=round(sums["duration_s"] / 60, 2),
        cpu_hours=round(sums["cpu_s"] / HOUR, 4) if sums["measured_jobs"] else None,
        measured_jobs=sums["measured_jobs"],
        wait_mean_s=round(sums["wait_s"] / sums["jobs"], 1) if sums["jobs"] else None,
        succeeded=sums["succeeded"],
        failed=sums["failed"],
        cancelled=sums["cancelled"],
        billable_minutes=sums["billable_minutes"],
        cost=None if price is None else round(sums["billable_minutes"] * price, 2),
    )


def write_csv(report: UsageReport, output: TextIO) -> None:
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(column.name for column in fields(UsageRow))
    writer.writerows((as_text(row.name), *astuple(row)[1:]) for row in report.rows)
