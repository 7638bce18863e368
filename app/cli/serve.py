"""`stablehand serve` runs the daemon."""

import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import CONFIG_RECORD, Failure, last_served, named_config, say
from app.logs import LogFile, set_up_logging

if TYPE_CHECKING:
    import asyncio

    from app.daemon import Daemon
    from app.settings.live import LiveSettings


def serve(
    ctx: typer.Context,
    log_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write all output here, and rotate it.")
    ] = None,
) -> None:
    """Run the daemon. SIGHUP reloads its config. Stopping it leaves running jobs alone."""
    # SIGHUP is ignored until there is a config to reload.
    signal.signal(signal.SIGHUP, lambda *_: None)
    handler = LogFile(log_file) if log_file else None
    path = named_config(ctx)
    if ctx.obj and not path.exists():
        _refuse_if_mistyped(path)
    # By default Python collects garbage every 700 objects, which costs a third of the time of
    # start-up and of a large plan.
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.0005)  # This lets a webhook be answered soon while a thread plans.
    import asyncio

    asyncio.run(_serve(path, handler))


def _refuse_if_mistyped(path: Path) -> None:
    """Refuse a missing config file if another seems to be meant. Otherwise set-up will write it."""
    from difflib import get_close_matches

    beside = get_close_matches(path.name, [f.name for f in path.parent.glob("*.toml")], cutoff=0.8)
    meant = path.with_name(beside[0]) if beside else last_served(path)
    if meant and meant.exists():
        raise Failure(
            f"the config file {path} does not exist; did you mean {meant}? "
            "To set up a new one, create it empty."
        )


def _refuse_if_emptied(settings: "LiveSettings") -> None:
    """Refuse an empty config file if this daemon had an App. Otherwise the file starts set-up."""
    from app.store.file import FILE_NAME
    from app.store.repos import has_installations

    path, database = settings.path, settings.current.state_dir / FILE_NAME
    if settings.layers.file or settings.current.github.app_id:
        return
    if path.exists() and has_installations(database):
        raise Failure(
            f"the config file {path} holds no settings, but the daemon in {database.parent} "
            "had an App. Put the settings back, or delete the file to set up afresh."
        )


async def _serve(path: Path, handler: logging.Handler | None) -> None:
    import asyncio

    from app.settings.inherited import raise_open_files_limit
    from app.settings.layers import ignored_variables
    from app.settings.live import LiveSettings

    raise_open_files_limit()
    settings = LiveSettings(path, os.environ)
    _refuse_if_emptied(settings)
    set_up_logging(settings.current.log_format, handler=handler)
    for variable in ignored_variables(os.environ):
        logging.getLogger(__name__).warning("%s is not a setting, and is ignored", variable)
    stop = stop_signal()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, settings.reload_or_report)

    from app.backends.process.cgroups import divide_service
    from app.clock import Clock
    from app.daemon import running
    from app.tasks import start_worker_threads
    from app.web.setup import is_open

    divide_service()
    await start_worker_threads()
    async with running(settings, Clock()) as daemon:
        daemon.services.stop_requested.connect(stop.set)
        gc.freeze()  # Later garbage collections then skip the objects of the libraries.
        with suppress(OSError):  # The daemon must start even on a full disk.
            (settings.current.state_dir / CONFIG_RECORD).write_text(str(path.resolve()), "utf-8")
        in_set_up = await is_open(daemon.services)
        with suppress(OSError):
            _greet(daemon, in_set_up)
        await stop.wait()


def _greet(daemon: "Daemon", in_set_up: bool) -> None:
    settings = daemon.services.settings
    say(f"Stablehand is listening on {daemon.url}, with autoscale {settings.current.autoscale}.")
    if in_set_up:
        absent = "" if settings.path.exists() else ", which does not exist yet"
        say(f"The config file is {settings.path}{absent}.")
        say("Open this link to set it up. It works once.")
        say(f"  {daemon.sign_in_link('/setup')}")
    else:
        say("Run `stablehand open` to see the status page.")
    print(end="", flush=True)


def stop_signal() -> "asyncio.Event":
    """Return an event that is set by Ctrl-C, by a closed terminal, or by a service manager."""
    import asyncio

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` ignores SIGHUP on purpose.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
