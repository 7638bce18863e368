"""`stablehand settings`: every value with its source, and edits that need no restart."""

import json
from typing import Annotated, Any

import typer

from app.cli.common import Api, Failure, JsonOption, say, segment, show_json, show_table

commands = typer.Typer(help="List, set and reset settings.")

KeyArgument = Annotated[
    str, typer.Argument(metavar="KEY", help="A dotted name, like hosts.local.ceiling.")
]


@commands.callback(invoke_without_command=True)
def _list_by_default(ctx: typer.Context, as_json: JsonOption = False) -> None:
    if not ctx.invoked_subcommand:
        list_settings(ctx, as_json=as_json)


@commands.command("list")
def list_settings(
    ctx: typer.Context,
    prefix: Annotated[
        str, typer.Argument(metavar="PREFIX", help="Only keys that start with this.")
    ] = "",
    as_json: JsonOption = False,
) -> None:
    """Show the settings in force, and where each comes from."""
    reply = Api(ctx).get("/settings")
    rows = [row for row in reply["settings"] if row["key"].startswith(prefix)]
    if not rows:
        raise Failure(f"no setting starts with {prefix}.")
    if as_json:
        show_json(reply | {"settings": rows})
        return
    show_table(("key", "value", "source", "note"), map(_row, rows))
    say(*(f"! {problem}" for problem in reply["problems"]))


@commands.command("set", context_settings={"ignore_unknown_options": True})
def set_setting(
    ctx: typer.Context,
    key: KeyArgument,
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="Like 4, 10m, true or a,b. Tables are JSON.")
    ],
) -> None:
    """Store a value, which then beats the environment and the file."""
    from app.settings.layers import parse_text

    say(Api(ctx).put(f"/settings/{segment(key)}", {"value": parse_text(value)})["message"])


@commands.command()
def reset(ctx: typer.Context, key: KeyArgument) -> None:
    """Forget a stored value."""
    say(Api(ctx).delete(f"/settings/{segment(key)}")["message"])


def _row(row: dict[str, Any]) -> tuple[object, ...]:
    notes = [f"hides {_text(value)} from the {source}" for source, value in row["hides"].items()]
    if not row["editable"]:
        notes.append(row["change"])
    return row["key"], _text(row["value"]), row["source"], "; ".join(notes)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
