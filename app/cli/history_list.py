"""`stablehand history list` finds finished jobs in the database, so it needs no daemon."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from app.cli.common import Failure, JsonOption, database_of, say, show_json, show_table
from app.model.units import duration_text

_CONCLUSIONS = (
    *("success", "failure", "cancelled", "timed_out", "skipped", "neutral", "action_required"),
    *("run_ended", "expired", "unreachable"),
)


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def list_jobs(
    ctx: typer.Context,
    since: Annotated[
        str | None, _option("TIME", "Ended since: 12h, 2027-01-31 or 2027-01-31T18:00, in UTC.")
    ] = None,
    until: Annotated[str | None, _option("TIME", "Ended before, or on that date.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Failed or timed out.")] = False,
    conclusion: Annotated[str | None, _option("WORD", "Such as success or cancelled.")] = None,
    repo: Annotated[str | None, _option("NAME", "OWNER/NAME, or the name alone.")] = None,
    workflow: Annotated[str | None, _option("NAME", "The workflow's whole name.")] = None,
    pool: Annotated[str | None, _option("NAME", "Ran in this pool.")] = None,
    host: Annotated[str | None, _option("NAME", "Ran on this host.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="The most jobs to list.")] = 50,
    as_json: JsonOption = False,
) -> None:
    """List finished jobs, newest first, with the reason for each failure."""
    from app.status.history import finished_jobs
    from app.store.history_search import FAILED, HistoryFilter

    if failed and conclusion:
        raise Failure("give either --failed or --conclusion.")
    if conclusion not in (None, FAILED, *_CONCLUSIONS):
        raise Failure(f"--conclusion must be one of {', '.join(_CONCLUSIONS)}.")
    names = (
        name and name.encode(errors="replace").decode() for name in (repo, workflow, pool, host)
    )
    period = _time("--since", since), _time("--until", until)
    wanted = HistoryFilter._make((*names, FAILED if failed else conclusion, *period, None))
    if wanted.is_reversed:
        raise Failure("--since is later than --until.")
    found = finished_jobs(database_of(ctx), wanted, limit)
    if as_json:
        show_json(found)
        return
    columns = ("job", "ended (UTC)", "outcome", "took", "repo", "name", "host", "why")
    hint = " A repo or a workflow needs its whole name." if repo or workflow else ""
    show_table(columns, map(_cells, found["jobs"]), empty=f"No finished job matches.{hint}")
    if found["next_before"] is not None:
        say(f"These are the newest {limit:,}. Raise --limit to see more.")


def _time(option: str, text: str | None) -> float | None:
    from app.status.history import parse_time

    try:
        is_end = option == "--until"
        return None if text is None else parse_time(text, time.time(), end_of_day=is_end)
    except ValueError as error:
        raise Failure(f"{option}: {error}.") from None


def _cells(job: dict[str, Any]) -> list[object]:
    from app.status.figures import as_code
    from app.status.outcomes import outcome_of

    ended = f"{datetime.fromtimestamp(job['completed_at'], UTC):%Y-%m-%d %H:%M}"
    took = None if job["duration_s"] is None else duration_text(round(job["duration_s"]))
    why = job["ended_by"] or (job["ended_in"] and f"It ended in {as_code(job['ended_in'])}.")
    outcome = outcome_of(job["conclusion"]).words
    return [job["id"], ended, outcome, took, job["repo"], job["name"], job["host"], why]
