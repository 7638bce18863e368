"""Helps commands to load the settings, call the daemon's API, and print untrusted text safely."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast
from urllib.parse import quote, urlencode, urlsplit

import typer

from app.files import read_text
from app.logs import inert

if TYPE_CHECKING:
    from app.settings import Settings
    from app.settings.layers import Layers

CONFIG_RECORD = "config-path"  # This file in `state_dir` names the daemon's config file.
_LAYERS = "stablehand.layers"
_WARNED = "stablehand.warned-of-version"

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Failure(Exception):
    """The command prints this error's message for the user, and exits with status 1."""


class NotRunning(Failure):
    """No daemon answers for this config."""


def named_config(ctx: typer.Context) -> Path:
    """Return the path of the config file, which need not exist."""
    from app.settings.layers import default_config_path

    given: Path | None = ctx.obj
    return (given or default_config_path()).expanduser().absolute()


def config_path(ctx: typer.Context) -> Path:
    """Return the path of the config file, but refuse a given path that does not exist.

    A mistyped path would otherwise select the default settings, and perhaps another daemon.
    """
    path = named_config(ctx)
    if ctx.obj and not path.exists() and last_served(path) != path.resolve():
        raise Failure(f"the config file {path} does not exist.")
    return path


def last_served(absent: Path) -> Path | None:
    """Return the config file last used by a daemon in the `state_dir` that applies by default."""
    from app.settings.layers import Layers

    return config_served_in(Layers.read(absent, os.environ).resolve().state_dir)


def config_served_in(state_dir: Path) -> Path | None:
    record = state_dir / CONFIG_RECORD
    return Path(text) if record.exists() and (text := read_text(record)) else None


def load_settings(ctx: typer.Context) -> "Settings":
    return load_layers(ctx).resolve()


def load_layers(ctx: typer.Context) -> "Layers":
    """Read the file and the environment.

    If they have a mistake, ask the daemon for its settings.
    """
    from app.settings import SettingsError
    from app.settings.layers import Layers

    if _LAYERS not in ctx.meta:
        try:
            layers = Layers.read(config_path(ctx), os.environ)
            layers.resolve()
        except SettingsError as mistake:
            try:
                layers = _layers_of_daemon(ctx)
            except (Failure, SettingsError, OSError):
                raise mistake from None
            print(f"stablehand: going by the daemon's settings. {inert(mistake)}", file=sys.stderr)
        ctx.meta[_LAYERS] = layers
    return cast("Layers", ctx.meta[_LAYERS])


def _layers_of_daemon(ctx: typer.Context) -> "Layers":
    from dataclasses import replace

    from app.settings.describe import tree_of
    from app.settings.layers import Layers

    path = config_path(ctx)
    layers = Layers.read_daemon_location(path, os.environ)
    settings = layers.resolve()
    if config_served_in(settings.state_dir) not in (None, path.resolve()):
        raise NotRunning
    return replace(layers, file=tree_of(Api(ctx, settings=settings).get("/settings")["settings"]))


class Api:
    """A client of the running daemon, with paths that start below `/api/v1`.

    It is built on `http.client`, which neither uses a proxy nor follows a redirect, so the token
    goes to the daemon's own address alone.
    """

    def __init__(
        self, ctx: typer.Context, timeout: float = 60, settings: "Settings | None" = None
    ) -> None:
        from app.statedir import advertised_url, is_claimed

        self.settings = settings or load_settings(ctx)
        self._ctx, self._timeout = ctx, timeout
        path = config_path(ctx)
        self._not_running = NotRunning(
            f"not running for {path}{'' if path.exists() else ', which does not exist'}. "
            "Start it with `stablehand serve`, or name its config file with --config."
        )
        try:
            self.url = advertised_url(self.settings.state_dir)
            self._token = read_text(self.settings.token_file).strip()
        except FileNotFoundError:
            raise self._not_running from None
        except PermissionError as error:
            raise Failure(f"cannot read {error.filename}; run this as the daemon's user.") from None
        # A killed daemon leaves its address behind, and by now a job could be listening there.
        if not is_claimed(self.settings.state_dir):
            raise self._not_running

    def get(self, path: str, **query: object) -> Any:
        return self._call("GET", f"{path}?{urlencode(query)}" if query else path)

    def post(self, path: str, body: object = None) -> Any:
        return self._call("POST", path, body or {})

    def put(self, path: str, body: object) -> Any:
        return self._call("PUT", path, body)

    def delete(self, path: str) -> Any:
        return self._call("DELETE", path)

    def _call(self, method: str, path: str, body: object = None) -> Any:
        status, content = self._exchange(method, f"/api/v1{path}", body)
        try:
            reply = json.loads(content)
        except ValueError:
            raise Failure(f"{self.url} answered {status}, and not with JSON.") from None
        if status == 401:
            raise Failure(f"{self.url} does not accept the token in {self.settings.token_file}.")
        if status >= 300:
            raise Failure(reply.get("error", f"{self.url} answered {status}."))
        return reply

    def _exchange(self, method: str, path: str, body: object) -> tuple[int, bytes]:
        from http.client import HTTPConnection, HTTPException

        from app import version

        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=self._timeout)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            if response.status != 401:
                self._compare_versions(response.getheader(version.HEADER))
            return response.status, response.read()
        except ConnectionRefusedError:
            raise self._not_running from None
        except (OSError, HTTPException) as error:
            raise Failure(f"{self.url} did not answer: {error}") from None
        finally:
            connection.close()

    def _compare_versions(self, given: str | None) -> None:
        """Warn if the daemon has another version. The command goes on, since most replies match."""
        from app.version import RESTART, Version, running

        is_same = given and not Version.parse(given).differs_from(running())
        if not is_same and not self._ctx.meta.get(_WARNED):
            self._ctx.meta[_WARNED] = True
            theirs = inert(given) if given else "an earlier version"
            warning = f"the daemon runs {theirs}, and {running()} is installed. {RESTART}"
            print(f"stablehand: {warning}", file=sys.stderr)
            self._ctx.with_resource(_reading_another_version())


@contextmanager
def _reading_another_version() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Failure("this command cannot read the reply of the daemon's version.") from None


def database_of(ctx: typer.Context) -> Path:
    from app.store.file import FILE_NAME

    path = load_settings(ctx).state_dir / FILE_NAME
    if not path.exists():
        raise Failure(f"there is no history in {path.parent} yet; `stablehand serve` collects it.")
    return path


def lists_by_default(commands: typer.Typer, listing: Callable[..., None]) -> None:
    """Make a bare group run its listing, so `stablehand hosts` means `stablehand hosts list`."""

    @commands.callback(invoke_without_command=True)
    def default(ctx: typer.Context, as_json: JsonOption = False) -> None:
        if not ctx.invoked_subcommand:
            listing(ctx, as_json=as_json)
        elif as_json:
            ctx.fail("--json goes after the command.")


def segment(name: str) -> str:
    """Quote a name for use as one segment of an API path."""
    return quote(name, safe="", errors="replace")


def say(*lines: object) -> None:
    for line in lines:
        print(inert(line), flush=True)  # A command that waits may be writing to a log.


def show_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print a table, with `-` for None. Cells wrap in a terminal, but not in a pipe."""
    cells = [["-" if cell is None else inert(cell) for cell in row] for row in rows]
    headings = [column.upper() for column in columns]
    if not cells:
        say(empty or "None.")
    elif sys.stdout.isatty():
        _show_wrapped(headings, cells)
    else:
        widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
        for row in (headings, *cells):
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def _show_wrapped(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(heading), overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
