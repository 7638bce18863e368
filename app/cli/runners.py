"""`stablehand runners` shows the runners, and lets the operator change them by hand."""

import sys
import time
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from app.cli.common import Api, JsonOption, lists_by_default, say, segment, show_json, show_table
from app.model.units import duration_text

commands = typer.Typer(help="List, add, remove, drain and resume runners, and read their logs.")

_MARKS = {"held": "held", "draining": "drained", "leaving": "leaving"}

RunnerArgument = Annotated[
    str, typer.Argument(metavar="RUNNER", help="The runner, as `runners list` names it.")
]


@commands.command("list")
def list_runners(ctx: typer.Context, as_json: JsonOption = False) -> None:
    """Show every runner, started or adopted."""
    reply = Api(ctx).get("/runners")
    if as_json:
        show_json(reply)
        return
    columns = ("runner", "kind", "pool", "host", "target", "state", "for", "job")
    show_table(columns, map(_row, reply["runners"]), "No runners.")
    for runner in reply["runners"]:
        if runner["error"]:
            wait = duration_text(round(runner["next_try_at"] - time.time()))
            say(f"! {runner['key']}: {runner['error']} Next try in {wait}.")


lists_by_default(commands, list_runners)


@commands.command()
def add(
    ctx: typer.Context,
    pool: Annotated[
        str, typer.Argument(metavar="POOL", help="The pool's name in the config file.")
    ],
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="OWNER/REPO, or an org pool's organization.")
    ],
    host: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the first host with room.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Start it even on a full host. This is logged.")
    ] = False,
) -> None:
    """Start one more runner."""
    wanted = {"pool": pool, "target": target, "host": host, "force": force}
    say(Api(ctx).post("/runners", wanted)["message"])


@commands.command()
def remove(
    ctx: typer.Context,
    runner: RunnerArgument,
    force: Annotated[
        bool, typer.Option("--force", help="End the runner now, which fails its job.")
    ] = False,
) -> None:
    """Remove a runner, once it has no job."""
    api = Api(ctx)
    for found in api.get("/runners")["runners"] if force else ():
        if runner in (found["key"], found["name"]) and found["job_id"]:
            say(f"This fails job {found['job_id']}, {found['job']}, of {found['target']}.")
            if sys.stdin.isatty():
                typer.confirm("Go on?", abort=True)
    say(api.delete(f"/runners/{segment(runner)}{'?force=true' if force else ''}")["message"])


@commands.command()
def drain(ctx: typer.Context, runner: RunnerArgument) -> None:
    """Let a runner finish its job and take no other."""
    say(Api(ctx).post(f"/runners/{segment(runner)}/drain")["message"])


@commands.command()
def resume(ctx: typer.Context, runner: RunnerArgument) -> None:
    """Let a drained runner take jobs again."""
    say(Api(ctx).post(f"/runners/{segment(runner)}/resume")["message"])


@commands.command()
def logs(ctx: typer.Context, runner: RunnerArgument, as_json: JsonOption = False) -> None:
    """Show a runner's events and output, even after it is gone. The output can hold secrets."""
    log = Api(ctx).get(f"/runners/{segment(runner)}/log")
    if as_json:
        show_json(log)
        return
    for event in log["events"]:
        say(f"{datetime.fromtimestamp(event['at'], UTC):%Y-%m-%d %H:%M:%S}Z  {event['text']}")
    for title, text in (("Output", log["output"]), ("_diag", log["diagnostics"])):
        if text:
            say("", f"{title}:", *text.splitlines())


def _row(runner: dict[str, Any]) -> tuple[object, ...]:
    state = ", ".join([runner["state"], *(word for flag, word in _MARKS.items() if runner[flag])])
    since = duration_text(round(time.time() - runner["state_since"]))
    names = (runner[field] for field in ("key", "kind", "pool", "host", "target"))
    return (*names, state, since, runner["job_id"])
