"""`stablehand usage` adds up a month's jobs. It reads the database, and needs no daemon."""

import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.common import Failure, JsonOption, database_of, say, show_json, show_table
from app.model.units import duration_text

if TYPE_CHECKING:
    from app.capacity.usage.report import UsageReport, UsageRow


def usage(
    ctx: typer.Context,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="The month, in UTC. By default this one.")
    ] = None,
    by: Annotated[
        Literal["repo", "workflow", "pool", "host"], typer.Option(help="How to group the jobs.")
    ] = "repo",
    price: Annotated[
        str | None,
        typer.Option(metavar="AMOUNT", help="GitHub's price per minute, to compare costs."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add up a month's jobs, minutes, CPU-hours, waits and outcomes."""
    from app.capacity.usage.report import parse_month, parse_price, usage_report, write_csv

    if as_csv and as_json:
        ctx.fail("choose --csv or --json, not both.")
    try:
        first_day, per_minute = parse_month(month, time.time()), parse_price(price)
    except ValueError as error:
        raise Failure(f"{error}.") from None
    report = usage_report(database_of(ctx), first_day, by, per_minute)
    if as_json:
        show_json(asdict(report))
    elif as_csv:
        write_csv(report, sys.stdout)
    else:
        _show(report)


def _show(report: "UsageReport") -> None:
    if not report.rows:
        say(f"No self-hosted job finished in {report.month}.")
        return
    figures = ["jobs", "minutes", "CPU-hours", "mean wait", "succeeded", "failed", "cancelled"]
    cost = [] if report.price is None else ["GitHub's price"]
    show_table([report.by, *figures, *cost], map(_cells, [*report.rows, report.total]))
    if 0 < (measured := report.total.measured_jobs) < report.total.jobs:
        say("", f"CPU-hours cover only the {measured:,} jobs that were measured.")


def _cells(row: "UsageRow") -> list[str | None]:
    return [
        row.name,
        f"{row.jobs:,}",
        f"{row.minutes:,.1f}",
        None if row.cpu_hours is None else f"{row.cpu_hours:,.2f}",
        duration_text(row.wait_mean_s or 0),
        *(f"{count:,}" for count in (row.succeeded, row.failed, row.cancelled)),
        *([] if row.cost is None else [f"{row.cost:,.2f}"]),
    ]
