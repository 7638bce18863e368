"""`stablehand webhooks` records the deliveries that a daemon receives, and replays them."""

import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import Api, Failure, say
from app.model.units import counted

if TYPE_CHECKING:
    from webhooks.replay import RecordedDelivery

commands = typer.Typer(help="Record and replay webhook deliveries.", no_args_is_help=True)


@commands.command()
def record(
    ctx: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to save them in.")],
) -> None:
    """Save each delivery that the running daemon accepts, without its signature, until Ctrl-C."""
    from webhooks.recording import Recorder

    api = Api(ctx)
    _secret(api)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        recorder = Recorder(api.settings.state_dir, folder)
        with recorder.recording():
            say(f"Recording to {folder}. Press Ctrl-C to stop.")
            while True:
                say(*recorder.collect())
                sys.stdout.flush()
                time.sleep(0.2)
    except KeyboardInterrupt:
        say("Stopped.")
    except BlockingIOError:
        raise Failure("another `stablehand webhooks record` is running.") from None
    except OSError as error:
        raise Failure(f"cannot record to {error.filename or folder}: {error.strerror}.") from None


@commands.command()
def replay(
    ctx: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders.")],
    event: Annotated[
        str | None, typer.Option(help="The event of bare payloads. By default it is inferred.")
    ] = None,
) -> None:
    """Sign recorded deliveries or bare payloads, and send them to the running daemon in order."""
    import asyncio

    from webhooks.replay import ReplayError, load

    api = Api(ctx)
    try:
        refused = asyncio.run(_send(f"{api.url}/webhook", _secret(api), load(paths, event)))
    except ReplayError as error:
        raise Failure(str(error)) from None
    if refused:
        raise Failure(f"the daemon refused {counted(refused, 'file')}.")


async def _send(url: str, secret: bytes, deliveries: "list[RecordedDelivery]") -> int:
    from webhooks.replay import send

    refused = 0
    async for delivery, status, text in send(url, secret, deliveries):
        say(f"{delivery.path}: {status} {text}")
        refused += status >= 300
    return refused


def _secret(api: Api) -> bytes:
    from app.settings.credentials import load_credentials

    if secret := load_credentials(api.settings.github).webhook_secret:
        return secret
    raise Failure("github.webhook_secret_file is not set, so the daemon refuses every delivery.")
