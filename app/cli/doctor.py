"""`stablehand doctor`: asks the daemon to check itself, or checks without it."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import Api, Failure, JsonOption, NotRunning, config_path, say, show_json
from app.logs import inert

if TYPE_CHECKING:
    from app.status.doctor.finding import Finding

_LAUNCH_TIMEOUT = 1800  # the runner package or image may have to be fetched first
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
    from app.status.doctor.finding import summary

    tried = _launch(ctx, pool) if launch or pool else []
    findings = _examine(ctx) + tried
    healthy = all(finding.level != "problem" for finding in findings)
    if as_json:
        show_json({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    else:
        show_findings(findings)
        say("", summary(findings))
    raise typer.Exit(0 if healthy else 1)


def try_now(
    ctx: typer.Context,
    pool: Annotated[
        str | None, typer.Argument(metavar="[POOL]", help="By default, those that fail to start.")
    ] = None,
) -> None:
    """Start one runner now, and end its pool's pause if that works."""
    problems = [] if pool else Api(ctx).get("/problems")["problems"]
    failing = dict.fromkeys(each["retry_pool"] for each in problems if each["retry_pool"])
    findings = [found for name in failing or [pool] for found in _launch(ctx, name)]
    show_findings(findings)
    raise typer.Exit(any(finding.is_fault for finding in findings))


def _examine(ctx: typer.Context) -> list["Finding"]:
    import asyncio

    from app.status.doctor.finding import Finding

    try:
        return [Finding(**found) for found in Api(ctx, timeout=120).get("/doctor")["findings"]]
    except NotRunning:
        detail = "It is not running, so these checks leave stored settings out."
        daemon = Finding("daemon", "warning", detail, "Run `stablehand serve`.")
    except Failure as failure:
        daemon = Finding("daemon", "problem", str(failure), "See its log, and restart it.")
    return [daemon, *asyncio.run(_examine_alone(ctx))]


async def _examine_alone(ctx: typer.Context) -> list["Finding"]:
    from app.clock import Clock
    from app.github.client import GitHub
    from app.settings.live import LiveSettings
    from app.status.doctor.alone import examine
    from app.status.doctor.finding import Finding
    from app.store.errors import StoreError
    from app.store.file import FILE_NAME, verify

    settings = LiveSettings(config_path(ctx), os.environ)
    async with GitHub(settings, clock := Clock()) as github:
        findings = await examine(settings.current, github, clock)
    try:
        if (database := settings.current.state_dir / FILE_NAME).exists():
            verify(database)
    except StoreError as error:
        findings.append(
            Finding("database", "problem", str(error), "docs/operations.md has the steps.")
        )
    return findings


def _launch(ctx: typer.Context, pool: str | None) -> list["Finding"]:
    from app.status.doctor.finding import Finding

    api = Api(ctx, timeout=_LAUNCH_TIMEOUT)
    if not (pool := pool or next(iter(api.settings.pools), None)):
        raise Failure("there is no pool to launch a runner from.")
    typer.echo(f"Starting a runner of pool {inert(pool)}...", err=True)
    return [Finding(**found) for found in api.post("/doctor/launch", {"pool": pool})["findings"]]


def show_findings(findings: list["Finding"]) -> None:
    width = max(len(finding.check) for finding in findings)
    for finding in findings:
        level = typer.style(f"{finding.level:<7}", fg=_COLOURS.get(finding.level))
        typer.echo(f"{level}  {finding.check:<{width}}  {inert(finding.detail)}")
        say(*(f"{'':<{width + 9}}  | {line}" for line in finding.output.splitlines()))
        if finding.fix:
            say(f"{'':<{width + 9}}  Fix: {finding.fix}")
