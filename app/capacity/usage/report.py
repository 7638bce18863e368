"""Adds up a month of self-hosted jobs by repo, workflow, pool or host."""

import calendar
import csv
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Literal, TextIO

from app.capacity.series import HOUR
from app.capacity.spreadsheet import as_text
from app.store.file import reading_upgraded
from app.store.history import repo_names
from app.store.totals import UsageTotals, self_hosted_totals

UsageKey = Literal["repo", "workflow", "pool", "host"]

UNKNOWN = "(none)"
MAX_PRICE = 1000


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
    key, groups = f"{month:%Y-%m}", defaultdict(list)
    minutes = [0.0] * calendar.monthrange(month.year, month.month)[1]
    with reading_upgraded(path) as connection:
        connection.execute("BEGIN")  # The rows and the days then cover the same jobs.
        repos = repo_names(connection)
        dimension = "workflow" if by == "repo" else by
        for repo_id, name, totals in self_hosted_totals(connection, key, dimension):
            groups[_name(repos.get(repo_id, f"repo {repo_id}"), name, by)].append(totals)
        for _, day, totals in self_hosted_totals(connection, key, "day"):
            minutes[date.fromisoformat(day).day - 1] += totals.duration_s / 60
    rows = [_row(name, parts, price) for name, parts in groups.items()]
    rows.sort(key=lambda row: (-row.minutes, row.name))
    total = _row("Total", chain(*groups.values()), price)
    return UsageReport(key, by, price, rows, total, [round(each, 2) for each in minutes])


def _name(repo: str, name: str, by: UsageKey) -> str:
    """Return a row's name. A workflow's name includes its repo, as many workflows are named CI."""
    if by == "repo":
        return repo
    return f"{repo}: {name or UNKNOWN}" if by == "workflow" else name or UNKNOWN


def _row(name: str, parts: Iterable[UsageTotals], price: float | None) -> UsageRow:
    sums = UsageTotals(*map(sum, zip(*parts, strict=True)))
    return UsageRow(
        name=name,
        jobs=sums.jobs,
        minutes=round(sums.duration_s / 60, 2),
        cpu_hours=round(sums.cpu_s / HOUR, 4) if sums.measured_jobs else None,
        measured_jobs=sums.measured_jobs,
        wait_mean_s=round(sums.wait_s / sums.jobs, 1) if sums.jobs else None,
        succeeded=sums.succeeded,
        failed=sums.failed,
        cancelled=sums.cancelled,
        billable_minutes=sums.billable_minutes,
        cost=None if price is None else round(sums.billable_minutes * price, 2),
    )


def write_csv(report: UsageReport, output: TextIO) -> None:
    writer = csv.writer(output, lineterminator="\n")
    columns = [column.name for column in fields(UsageRow)]
    figures = attrgetter(*columns[1:])
    writer.writerow(columns)
    writer.writerows((as_text(row.name), *figures(row)) for row in report.rows)
