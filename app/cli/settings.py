"""`stablehand settings` lists each value with its source, and edits values without a restart."""

from typing import Annotated, Any

import typer

from app.cli.common import (
    Api,
    Failure,
    JsonOption,
    lists_by_default,
    say,
    segment,
    show_json,
    show_table,
)

commands = typer.Typer(help="List, set and reset settings.")

KeyArgument = Annotated[
    str, typer.Argument(metavar="KEY", help="A dotted name, like hosts.local.ceiling.")
]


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


lists_by_default(commands, list_settings)


@commands.command("set", context_settings={"ignore_unknown_options": True})
def set_setting(
    ctx: typer.Context,
    key: KeyArgument,
    value: Annotated[
        str,
        typer.Argument(metavar="VALUE", help="Like 4, 10m, true, none, a,b or JSON."),
    ],
) -> None:
    """Store a value, which then overrides the environment and the file."""
    from app.settings.describe import from_text

    api, path = Api(ctx), f"/settings/{segment(key)}"
    say(api.put(path, {"value": from_text(key, value, api.get(path)["value"])})["message"])


@commands.command()
def reset(ctx: typer.Context, key: KeyArgument) -> None:
    """Forget a stored value."""
    say(Api(ctx).delete(f"/settings/{segment(key)}")["message"])


def _row(row: dict[str, Any]) -> tuple[object, ...]:
    from app.settings.describe import as_text

    notes = [f"hides {as_text(v) or 'none'} from the {layer}" for layer, v in row["hides"].items()]
    if row["change"] != "live":
        notes.append(row["change"])
    return row["key"], as_text(row["value"]) or None, row["source"], "; ".join(notes)
