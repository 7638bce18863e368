"""`stablehand alerts` tests the messages that tell people about problems."""

import typer

from app.cli.common import Api, JsonOption, say, show_json

commands = typer.Typer(help="Try the alerts.", no_args_is_help=True)


@commands.command()
def test(ctx: typer.Context, as_json: JsonOption = False) -> None:
    """Have the daemon send a trial message to every receiver."""
    reply = Api(ctx, timeout=120).post("/alerts/test")
    if as_json:
        show_json(reply)
    else:
        say(*(trial["outcome"] for trial in reply["receivers"]))
    raise typer.Exit(0 if all(trial["sent"] for trial in reply["receivers"]) else 1)
