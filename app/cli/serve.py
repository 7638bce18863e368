"""`stablehand serve`."""

import gc
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from app.cli.common import config_path, say

if TYPE_CHECKING:
    import asyncio


def serve(ctx: typer.Context) -> None:
    """Run the daemon. Stopping it leaves running jobs alone."""
    # Collecting every 700 objects, the default, costs a third of start-up and of a large plan.
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.0005)  # a webhook gets its turn soon while a thread plans
    import asyncio

    asyncio.run(_serve(config_path(ctx)))


async def _serve(path: Path) -> None:
    from app.logs import set_up_logging
    from app.settings.live import LiveSettings

    settings = LiveSettings(path, os.environ)
    set_up_logging(settings.current.log_format)
    stop = stop_signal()

    from app.clock import Clock
    from app.daemon import running
    from app.web.setup import is_open

    async with running(settings, Clock()) as daemon:
        gc.freeze()  # so that no collection has to walk the libraries again
        say(
            f"Stablehand is listening on {daemon.url}, with autoscale {settings.current.autoscale}."
        )
        if await is_open(daemon.services):
            say(f"Open this link to set it up. It works once. The config file is {path}.")
            say(f"  {daemon.sign_in_link('/setup')}")
        else:
            say("Run `stablehand open` to see the status page.")
        print(end="", flush=True)
        await stop.wait()


def stop_signal() -> "asyncio.Event":
    """Set by Ctrl-C, by a closed terminal, or by a service manager."""
    import asyncio
    import signal

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
