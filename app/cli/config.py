"""`stablehand config` checks a config file and prints its schema. It needs no daemon."""

import os
import stat
import sys
from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import Failure, named_config, say, show_json
from app.logs import inert

commands = typer.Typer(help="Check a config file, or print its schema.", no_args_is_help=True)


@commands.command()
def check(
    ctx: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default the daemon's config file.")
    ] = None,
) -> None:
    """List the mistakes in a config file. The keys and other files that it names need not exist."""
    from app.model.units import counted
    from app.settings.detection import credentials_in
    from app.settings.layers import Layers

    path = file or named_config(ctx)
    if not path.exists():
        raise Failure(f"the config file {path} does not exist.")
    layers = Layers.read(path, os.environ)
    if not layers.file:
        raise Failure(f"the config file {path} holds no settings.")
    if mistakes := [*layers.mistakes(), *_exposed(path, credentials_in(layers.file))]:
        for mistake in mistakes:
            print(inert(f"{path}: {mistake}"), file=sys.stderr)
        raise typer.Exit(1)
    settings = layers.resolve()
    hosts, pools = counted(len(settings.hosts), "host"), counted(len(settings.pools), "pool")
    say(f"{path} is valid, with {hosts} and {pools}.")


def _exposed(path: Path, credentials: list[str]) -> list[str]:
    if not path.stat().st_mode & stat.S_IROTH:
        return []
    return [
        f"{key}: this looks like a credential, and every user can read the file; "
        f"{_better_place(key)}`chmod 600` the config"
        for key in credentials
    ]


def _better_place(key: str) -> str:
    if key.startswith("alerts."):
        return f"move it to a file that `{key}_file` names, or "
    return "move it to a file that `env_file` names, or " if ".env." in key else ""


@commands.command()
def schema() -> None:
    """Print a JSON Schema of the config file, for editors."""
    from app.settings.schema import config_schema

    show_json(config_schema())
