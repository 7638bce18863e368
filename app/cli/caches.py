"""`stablehand caches` lists and clears the files that hosts keep from one job for later jobs."""

from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from app.cli.common import Api, JsonOption, lists_by_default, say, show_json, show_table
from app.model.units import duration_text, size_text

commands = typer.Typer(help="List and clear what hosts keep between jobs.")

HostOption = Annotated[str | None, typer.Option(metavar="NAME", help="Select by host.")]
PoolOption = Annotated[str | None, typer.Option(metavar="NAME", help="Select by pool.")]
RepoOption = Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Select by repo.")]


@commands.command("list")
def list_caches(
    ctx: typer.Context,
    as_json: JsonOption = False,
    host: HostOption = None,
    pool: PoolOption = None,
    repo: RepoOption = None,
) -> None:
    """Show each kept home, tool cache and volume."""
    reply = Api(ctx).get(_path(host, pool, repo))
    if as_json:
        show_json(reply)
        return
    columns = "host", "pool", "repo", "holds", "size", "unused for"
    show_table(columns, map(_row, reply["caches"]), "No caches are kept.")
    say(*_unreached(reply))


lists_by_default(commands, list_caches)


@commands.command()
def clear(
    ctx: typer.Context, host: HostOption = None, pool: PoolOption = None, repo: RepoOption = None
) -> None:
    """Delete kept caches, by default all of them. Running jobs keep their own copies."""
    reply = Api(ctx).delete(_path(host, pool, repo))
    say(reply["message"], *_unreached(reply))
    if reply["unreached"]:
        raise typer.Exit(1)


def _path(host: str | None, pool: str | None, repo: str | None) -> str:
    given = {"host": host, "pool": pool, "repo": repo}
    return f"/caches?{urlencode({k: v for k, v in given.items() if v is not None})}"


def _row(cache: dict[str, Any]) -> tuple[object, ...]:
    size, unused = size_text(cache["bytes"]), duration_text(cache["unused_s"])
    return cache["host"], cache["pool"], cache["repo"], cache["holds"], size, unused


def _unreached(reply: dict[str, Any]) -> list[str]:
    return [f"Host {host} did not answer: {why}" for host, why in reply["unreached"].items()]
