"""`stablehand whatif` replays jobs under other settings. It needs no daemon or credentials."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.common import Failure, JsonOption, config_path, load_layers, say, show_json, show_table
from app.model.units import counted, duration_text, size_text

if TYPE_CHECKING:
    from app.capacity.whatif.service import WhatIf

QUIET_FOR = 4.0  # Progress is shown once a replay has run for this many seconds.


def whatif(
    ctx: typer.Context,
    trace: Annotated[
        Path | None,
        typer.Argument(metavar="[TRACE]", help="A CSV trace. By default the stored history."),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A proposed setting. Nothing is stored."),
    ] = None,
    startup: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a runner takes to start.")
    ] = "10s",
    days: Annotated[
        int, typer.Option(min=1, max=1000, help="How much stored history to replay.")
    ] = 30,
    as_json: JsonOption = False,
) -> None:
    """Replay past jobs through the planner, and compare settings."""
    from pydantic_core import to_json

    from app.capacity.whatif.sources import NothingToReplay

    question = _question(ctx, trace, changes or [], startup, days)
    try:
        with _progress() as show:
            result = json.loads(to_json(question(show)))
    except NothingToReplay as error:
        raise Failure(str(error)) from None
    if as_json:
        show_json(result)
    else:
        _show(result)


def _question(
    ctx: typer.Context, trace: Path | None, lines: list[str], startup: str, days: int
) -> "WhatIf":
    from app.capacity.series import DAY
    from app.capacity.whatif.proposal import parse_changes, parse_startup, running_nothing
    from app.capacity.whatif.service import WhatIf
    from app.capacity.whatif.sources import StoredHistory, Trace
    from app.settings import SettingsError
    from app.settings.conflicts import with_valid
    from app.settings.layers import Layers
    from app.status.wording import explain
    from app.store.file import FILE_NAME
    from app.store.history import stored_settings

    try:
        layers = running_nothing(Layers.read(config_path(ctx), os.environ))
        layers.resolve()
    except SettingsError:  # A running daemon still has valid settings.
        layers = running_nothing(load_layers(ctx))
    database = layers.resolve().state_dir / FILE_NAME
    if database.exists():
        layers, _ = with_valid(layers, stored_settings(database))
    elif trace is None:
        raise Failure(f"there is no history in {database.parent} yet. Give a trace instead.")
    changes = parse_changes(lines)
    return WhatIf(
        Trace(trace, str(trace)) if trace else StoredHistory(database, time.time() - days * DAY),
        layers=layers,
        changes=changes,
        startup=parse_startup(startup),
        explain=explain,
    )


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    """Show progress on standard error: in place on a terminal, or else as a line for each 10%."""
    began, shown, terminal = time.monotonic(), 0, sys.stderr.isatty()

    def show(share: float) -> None:
        nonlocal shown
        percent = int(share * 100) if terminal else int(share * 10) * 10
        if percent > shown and time.monotonic() > began + QUIET_FOR:
            shown = percent
            print(f"Replaying: {percent}%", end="\r" if terminal else "\n", file=sys.stderr)

    try:
        yield show
    finally:
        if terminal and shown:
            print(end="\x1b[K", file=sys.stderr, flush=True)


def _show(result: dict[str, Any]) -> None:
    current = result["current"]
    cases = {"current": current, "proposed": result} if current else {"current": result}
    span = duration_text(result["last_queued_at"] - result["first_queued_at"])
    say(
        f"{counted(result['jobs'], 'job')} over {span} from {result['source']}, "
        f"with a start-up of {duration_text(result['startup_s'])}.",
        "",
    )
    columns = ["settings", "jobs", "unserved", "mean wait", "p50", "p90"]
    show_table(
        [*columns, "short jobs' p90", "peak running", "peak memory", "runner hours"],
        [[name, *_waits(case), *_load(case)] for name, case in cases.items()],
    )
    say("")
    show_table(
        ["repo", *columns],
        [
            [repo, name, *_waits(case["repos"][repo])]
            for repo in result["repos"]
            for name, case in cases.items()
        ],
    )
    say("")
    for group in result["unserved_reasons"]:
        say(f"Unserved, {counted(group['jobs'], 'job')} of {group['repo']}: {group['reason']}")
    say(*filter(None, [result["verdict"], result["disagreement"], result["note"]]))


def _load(case: dict[str, Any]) -> list[object]:
    short, memory = case["short_jobs"]["wait_p90_s"], case["peak_memory_bytes"]
    return [
        None if short is None else duration_text(short),
        case["peak_running"],
        memory and size_text(memory),
        f"{case['runner_hours']:,.1f}",
    ]


def _waits(case: dict[str, Any]) -> list[str | None]:
    waits = (case[key] for key in ("wait_mean_s", "wait_p50_s", "wait_p90_s"))
    counts = [f"{case['jobs']:,}", f"{case['unserved']:,}"]
    return [*counts, *(None if wait is None else duration_text(wait) for wait in waits)]
