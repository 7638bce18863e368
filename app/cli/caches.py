"""`stablehand caches` lists and clears the files that hosts keep from one job for later jobs."""

import time
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from app.cli.common import Api, JsonOption, lists_by_default, say, show_json, show_table
from app.model.units import counted, duration_text, size_text
from app.status.figures import share_text, shortened

commands = typer.Typer(help="List and clear what hosts keep between jobs.")

LARGEST = 10  # Without --all, the listing names this many downloads.

HostOption = Annotated[str | None, typer.Option(metavar="NAME", help="Select by host.")]
PoolOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Select by pool. No download belongs to one.")
]
RepoOption = Annotated[
    str | None,
    typer.Option(metavar="OWNER/NAME", help="Select by repo. No download belongs to one."),
]
DownloadsOption = Annotated[
    bool | None,
    typer.Option("--downloads/--no-downloads", help="Select only downloads, or leave them out."),
]


@commands.command("list")
def list_caches(
    ctx: typer.Context,
    as_json: JsonOption = False,
    host: HostOption = None,
    pool: PoolOption = None,
    repo: RepoOption = None,
    downloads: DownloadsOption = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="Name every download, and not only the largest.")
    ] = False,
) -> None:
    """Show each kept home, tool cache and volume, and each host's downloads and hit rate."""
    reply = Api(ctx).get(_path(host=host, pool=pool, repo=repo, downloads=downloads))
    if as_json:
        show_json(reply)
        return
    files, summaries = reply["downloads"], reply["download_caches"]
    shown = files if show_all else files[:LARGEST]
    is_used = files or any(each["hit_rate"] is not None for each in summaries.values())
    tables = [
        (("host", "pool", "repo", "holds", "size", "unused for"), map(_row, reply["caches"])),
        (
            ("host", "hit rate", "from disk", "from network", "counted for", "downloads"),
            (_summary_row(*each) for each in summaries.items() if is_used),
        ),
        (("host", "holds", "size", "unused for", "source"), map(_download_row, shown)),
    ]
    filled = [(columns, listed) for columns, rows in tables if (listed := list(rows))]
    for number, (columns, listed) in enumerate(filled):
        say(*[""] * bool(number))
        show_table(columns, listed)
    if not filled:
        say("No caches are kept.")
    if len(shown) < len(files):
        say("", f"These are the largest of {len(files):,}. `caches list --all` names them all.")
    say(*_unreached(reply))


lists_by_default(commands, list_caches)


@commands.command()
def clear(
    ctx: typer.Context,
    host: HostOption = None,
    pool: PoolOption = None,
    repo: RepoOption = None,
    downloads: DownloadsOption = None,
) -> None:
    """Delete kept caches and downloads, by default all. Running jobs keep their own copies."""
    reply = Api(ctx).delete(_path(host=host, pool=pool, repo=repo, downloads=downloads))
    say(reply["message"], *_unreached(reply))
    if reply["unreached"]:
        raise typer.Exit(1)


def _path(**given: object) -> str:
    return f"/caches?{urlencode({k: v for k, v in given.items() if v is not None})}"


def _row(cache: dict[str, Any]) -> tuple[object, ...]:
    return cache["host"], cache["pool"], cache["repo"], cache["holds"], *_size_and_age(cache)


def _download_row(file: dict[str, Any]) -> tuple[object, ...]:
    return file["host"], file["holds"], *_size_and_age(file), shortened(file["source"])


def _size_and_age(cache: dict[str, Any]) -> tuple[str, str]:
    return size_text(cache["bytes"]), duration_text(cache["unused_s"])


def _summary_row(host: str, cache: dict[str, Any]) -> tuple[object, ...]:
    return (
        host,
        None if cache["hit_rate"] is None else share_text(cache["hit_rate"]),
        size_text(cache["cached_bytes"]),
        size_text(cache["fetched_bytes"]),
        duration_text(round(time.time() - cache["since"])),
        f"{size_text(cache['stored_bytes'])} in {counted(cache['files'], 'file')}",
    )


def _unreached(reply: dict[str, Any]) -> list[str]:
    return [f"Host {host} did not answer: {why}" for host, why in reply["unreached"].items()]
