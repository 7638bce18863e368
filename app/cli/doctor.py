"""`stablehand doctor` asks the daemon to check itself, or runs the checks if no daemon answers."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import Api, Failure, JsonOption, NotRunning, config_path, say, show_json
from app.logs import inert
from app.model.problem import CheckResult, error, warning
from app.status.doctor.report import ReportRow, row_of, summary

if TYPE_CHECKING:
    from app.settings import Settings

_LAUNCH_TIMEOUT = 1800  # The runner package or image may have to be fetched first.
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def doctor(
    ctx: typer.Context,
    launch: Annotated[
        bool, typer.Option("--launch", help="Also start one real runner, and remove it again.")
    ] = False,
    pool: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The pool to launch from. By default the first."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the installation, and say how to fix what is wrong."""
    tried = _launch(ctx, pool) if launch or pool else []
    rows = _examine(ctx) + tried
    healthy = all(row["level"] != "problem" for row in rows)
    if as_json:
        show_json({"ok": healthy, "findings": rows})
    else:
        show_report(rows)
        say("", summary(rows))
    raise typer.Exit(0 if healthy else 1)


def try_now(
    ctx: typer.Context,
    pool: Annotated[
        str | None, typer.Argument(metavar="[POOL]", help="By default, every pool that is failing.")
    ] = None,
) -> None:
    """Start one runner now, and end its pool's pause if that works."""
    problems = [] if pool else Api(ctx).get("/problems")["problems"]
    failing = dict.fromkeys(each["retry_pool"] for each in problems if each["retry_pool"])
    rows = [row for name in failing or [pool] for row in _launch(ctx, name)]
    show_report(rows)
    raise typer.Exit(any(row["level"] != "ok" for row in rows))


def _examine(ctx: typer.Context) -> list[ReportRow]:
    import asyncio

    try:
        return [*Api(ctx, timeout=120).get("/doctor")["findings"], *_boot_guests(ctx)]
    except NotRunning:
        headline = "The daemon is not running, so these checks leave stored settings out."
        daemon = warning("daemon", "stopped", headline, "Run `stablehand serve`.")
    except Failure as failure:
        step = "Read the daemon's log, and restart the daemon."
        daemon = error("daemon", "unanswered", str(failure), step)
    return [row_of(each) for each in (daemon, *asyncio.run(_examine_alone(ctx)))]


def _boot_guests(ctx: typer.Context) -> list[ReportRow]:
    api = Api(ctx, timeout=_LAUNCH_TIMEOUT)
    return list(api.post("/doctor/guests")["findings"]) if announce_guests(api.settings) else []


def announce_guests(settings: "Settings") -> bool:
    """Say why the checks may take long, and return whether any host has guests."""
    if has_guests := any(host.backend == "vm" for host in settings.hosts.values()):
        typer.echo("Checking that a guest boots, which can take a few minutes...", err=True)
    return has_guests


async def _examine_alone(ctx: typer.Context) -> list[CheckResult]:
    from app.clock import Clock
    from app.github.client import GitHub
    from app.settings.live import LiveSettings
    from app.status.doctor.alone import examine
    from app.store.errors import StoreError
    from app.store.file import FILE_NAME, verify

    settings = LiveSettings(config_path(ctx), os.environ)
    announce_guests(settings.current)
    async with GitHub(settings, clock := Clock()) as github:
        results = await examine(settings.current, github, clock)
    try:
        if (database := settings.current.state_dir / FILE_NAME).exists():
            verify(database)
    except StoreError as failure:
        results.append(failure.report(clock.now()))
    return results


def _launch(ctx: typer.Context, pool: str | None) -> list[ReportRow]:
    api = Api(ctx, timeout=_LAUNCH_TIMEOUT)
    if not (pool := pool or next(iter(api.settings.pools), None)):
        raise Failure("there is no pool to launch a runner from.")
    typer.echo(f"Starting a runner of pool {inert(pool)}...", err=True)
    return list(api.post("/doctor/launch", {"pool": pool})["findings"])


def show_report(rows: list[ReportRow]) -> None:
    width = max(len(row["check"]) for row in rows)
    for row in rows:
        level = typer.style(f"{row['level']:<7}", fg=_COLOURS.get(row["level"]))
        typer.echo(f"{level}  {row['check']:<{width}}  {inert(row['detail'])}")
        say(*(f"{'':<{width + 9}}  | {line}" for line in row["output"].splitlines()))
        if row["fix"]:
            say(f"{'':<{width + 9}}  Fix: {row['fix']}")
