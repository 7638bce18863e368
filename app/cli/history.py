"""`stablehand history` lists past jobs, gives capacity advice from them, and copies them out."""

import csv
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from app.cli.common import Api, Failure, JsonOption, database_of, say, show_json, show_table
from app.cli.history_list import list_jobs
from app.files import replacing
from app.model.units import counted, duration_text, size_text

commands = typer.Typer(
    help="Past jobs, capacity advice, exports and backups.", no_args_is_help=True
)
commands.command("list")(list_jobs)

NOT_ENOUGH = "not enough yet"
Force = Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")]


@commands.command()
def export(
    ctx: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, standard output.")
    ] = None,
    days: Annotated[int | None, typer.Option(min=1, max=10_000, help="Only recent days.")] = None,
    force: Force = False,
) -> None:
    """Write the jobs that ran as a CSV trace, which `whatif` reads."""
    database = database_of(ctx)
    since = time.time() - days * 86400 if days else 0
    if file:
        check_free(file, database, force)
    try:
        with _output(file) if file else nullcontext(sys.stdout) as output:
            jobs = _write_trace(database, since, output)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"cannot write {file or 'the trace'}: {error.strerror}") from None
    if file:
        say(f"Wrote {counted(jobs, 'job')} to {file}.")


@contextmanager
def _output(file: Path) -> Iterator[TextIO]:
    """Open `file` so that a failed export leaves the old file whole.

    A pipe or a device cannot be replaced, so it is written directly.
    """
    with ExitStack() as stack:
        if file.is_file() or not file.exists():
            file = Path(stack.enter_context(replacing(file.resolve(), durable=True)).name)
        yield stack.enter_context(file.open("w", encoding="utf-8", newline=""))


def _write_trace(database: Path, since: float, output: TextIO) -> int:
    from app.capacity.whatif.sources import sized_jobs
    from app.capacity.whatif.trace import COLUMNS, trace_row
    from app.store.file import reading_upgraded

    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(COLUMNS)
    count = 0
    with reading_upgraded(database) as connection:
        for job, past in sized_jobs(connection, since):
            writer.writerow(trace_row(job, past.run_id, past.pool, past.host, past.conclusion))
            count += 1
    return count


@commands.command()
def backup(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where the copy goes.")],
    force: Force = False,
) -> None:
    """Copy a consistent snapshot of the database. The daemon may keep running."""
    from app.store.backup import back_up

    database = database_of(ctx)
    check_free(file, database, force)
    try:
        if file.exists() and not file.is_file():
            raise Failure(f"{file} is not a regular file; name another.")
        back_up(database, file)
    except OSError as error:
        raise Failure(f"cannot write {file}: {error.strerror}") from None
    say(f"Wrote {size_text(file.stat().st_size)} to {file}.")


def check_free(file: Path, database: Path, force: bool) -> None:
    if str(file.resolve()) in (f"{database}{suffix}" for suffix in ("", "-wal", "-shm")):
        raise Failure(f"{file} is the live database; name another file.")
    if file.is_dir():
        raise Failure(f"{file} is a folder; name a file in it.")
    if file.is_file() and not force:
        raise Failure(f"{file} exists; name another file, or replace it with --force.")


@commands.command()
def capacity(ctx: typer.Context, as_json: JsonOption = False) -> None:
    """Say which change would shorten the waits, and what the history shows."""
    report = Api(ctx).get("/capacity")
    if as_json:
        show_json(report)
        return
    if report["simulated"]:
        say("This history is simulated. None of it was measured.")
    for item in report["recommendations"] or [{"summary": report["verdict"], "detail": ""}]:
        say(f"{item['summary']} {item['detail']}".strip())
    if report["replayed"]:
        say(f"This is from replaying {report['replayed']}.")
    say(*report["notes"], "")
    _show_jobs(report["jobs"])
    _show_sizing(report["sizing"])
    for host in report["hosts"]:
        _show_host(host)
    _show_second_runners(report["second_runners"])
    for row in report["schedules"]:
        say("", f"Schedule of {row['pool']}: {row['summary']}. {row['warms']}")
    _show_forecast(report["forecast"], report["needs"])


def _wait(seconds: float | None) -> str:
    return NOT_ENOUGH if seconds is None else duration_text(seconds)


def _day(at: float, form: str = "%Y-%m-%d") -> str:
    return datetime.fromtimestamp(at, UTC).strftime(form)


def _show_jobs(rows: list[dict[str, Any]]) -> None:
    def cells(row: dict[str, Any]) -> list[object]:
        memory, trends = row["memory_bytes"], row["trends"]
        times = map(duration_text, (row["duration_s"], row["wait_p90_s"]))
        size = row["cpus"], memory and size_text(memory)
        change = None if trends is None else " ".join(t["text"] for t in trends) or "steady"
        return [row["repo"], row["name"], f"{row['runs']:,}", *times, *size, change]

    if rows:
        columns = ["repo", "job", "runs", "duration", "p90 wait", "CPUs", "memory", "trend"]
        show_table(columns, map(cells, rows))
        say("")


def _runners(row: dict[str, Any]) -> object:
    if row["on_demand"] is None:
        return row["have"]
    return "as many as fit" if row["by_size"] else f"up to {row['on_demand']}"


def _show_sizing(rows: list[dict[str, Any]]) -> None:
    show_table(
        ["repo", "pool", "runners", "recommended", "peak", "p90 wait", "over 1m", "jobs"],
        [
            [
                row["repo"],
                row["pool"],
                _runners(row),
                row["want"] or NOT_ENOUGH,
                row["peak"],
                _wait(row["wait_p90_s"]),
                f"{row['waited_share']:.0%}",
                f"{row['jobs']:,}",
            ]
            for row in rows
        ],
        empty="No self-hosted job has finished yet.",
    )


def _show_host(host: dict[str, Any]) -> None:
    ceiling = f", ceiling {host['ceiling']}" if host["ceiling"] else ""
    say("", f"Host {host['name']}{ceiling}. {host['reason']}")
    show_table(
        ["jobs at once", "median load", "per core", "samples"],
        [[v["jobs"], v["load"], f"{v['load_per_core']:.2f}", v["samples"]] for v in host["levels"]],
        empty="The host's load has not been measured with a job running.",
    )


def _show_second_runners(rows: list[dict[str, Any]]) -> None:
    def side(figures: dict[str, Any]) -> str:
        volume = f"{counted(figures['jobs'], 'job')} in {figures['days']:g} days"
        return f"{_wait(figures['wait_p90_s'])} ({volume})"

    if rows:
        say("", "Waits before and after a second runner was added. The work may have changed too.")
        show_table(
            ["repo", "added", "p90 wait before", "p90 wait after"],
            [[r["repo"], _day(r["added_at"]), side(r["before"]), side(r["after"])] for r in rows],
        )


def _show_forecast(forecast: dict[str, Any], needs: dict[str, Any]) -> None:
    def share(name: str) -> str:
        value = NOT_ENOUGH if forecast[name] is None else f"{forecast[name]:.2f}"
        return f"{name} {value} (needs {needs[name]:.2f})"

    scored = f"{counted(forecast['scored_windows'], 'scored window')} (needs {needs['windows']})"
    say("", forecast["status"], f"Forecast: {share('precision')}, {share('recall')}, {scored}.")
    show_table(
        ["starts (UTC)", "repo", "pool", "peak", "confidence", "basis"],
        [
            [
                _day(w["start"], "%a %H:%M"),
                w["repo"],
                w["pool"],
                w["peak"],
                w["confidence"],
                ". ".join(filter(None, [w["basis"], w["outlook"]])),
            ]
            for w in forecast["windows"]
        ],
        empty="No burst is expected this week.",
    )
