"""`stablehand service` runs the daemon under systemd or launchd, as the user who asks."""

import getpass
import os
import shutil
import sys
import sysconfig
import time
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from app.cli.common import Failure, config_path, say
from app.cli.service_managers import Manager, manager_for

commands = typer.Typer(help="Run the daemon under systemd or launchd.", no_args_is_help=True)

SystemOption = Annotated[
    bool,
    typer.Option("--system", help="Start at boot, with nobody logged in. Calls sudo by itself."),
]

# The daemon needs these variables, but its jobs do not get them.
_OWN_PATHS = ("XDG_STATE_HOME", "KUBECONFIG", "DOCKER_CONFIG", "TART_HOME")


@commands.command()
def install(
    ctx: typer.Context,
    system: SystemOption = False,
    only_print: Annotated[
        bool, typer.Option("--print", help="Print the file and install nothing.")
    ] = False,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, help="How long to wait for the daemon.")
    ] = 60,
) -> None:
    """Install and start the service, with this config file and this shell's variables."""
    from app.settings.live import LiveSettings
    from app.statedir import is_claimed

    # A wrong setting is easier to see here than in the service's log.
    settings = LiveSettings(config_path(ctx), os.environ)
    environment = _environment(has_proxy_file=bool(settings.network.proxy))
    manager, config = manager_for(system), config_path(ctx)
    text = manager.text([_program(), "--config", str(config), "serve"], environment)
    if only_print:
        print(text, end="")
        return
    if not shutil.which(manager.program):
        raise Failure(f"this machine has no {manager.program}; --print shows what a service needs.")
    if _serves(other := manager_for(not system), config):
        raise Failure(
            f"{other.path} already serves {config}. Remove it first, with "
            f"`stablehand service uninstall{' --system' if other.is_system else ''}`."
        )
    state_dir = settings.current.state_dir
    manager.install(text)
    manager.stop()
    # Another daemon's answer must not be mistaken for the service's.
    has_rival = is_claimed(state_dir)
    manager.start()
    if has_rival:
        raise Failure(
            f"{manager.path} is in place, but another daemon is using {state_dir}. "
            "Stop that `stablehand serve`, and the service takes over."
        )
    if not _becomes_healthy(state_dir, timeout):
        raise Failure(
            f"{manager.path} is in place, but the daemon did not pass /healthz within {timeout} s. "
            f"Its log says why: {manager.log}"
        )
    say(f"Installed {manager.path}. It serves {config} as {getpass.getuser()}.")
    say(f"Log: {manager.log}", manager.lifetime)
    if not config.exists():
        say("Run `stablehand open` to set it up.")


@commands.command()
def uninstall(system: SystemOption = False) -> None:
    """Stop and remove the service. Running jobs finish, and the config and state stay."""
    manager = manager_for(system)
    if not manager.path.exists():
        other = manager_for(not system).path
        hint = f" For {other}, {'leave out' if system else 'add'} --system."
        raise Failure(f"no service is installed at {manager.path}.{hint if other.exists() else ''}")
    manager.remove()
    say(f"Removed {manager.path}.")


def installed_services(config: Path) -> list[Manager]:
    """Return this user's service and the system's, each only if it serves this config file."""
    return [manager for manager in map(manager_for, (False, True)) if _serves(manager, config)]


def _serves(manager: Manager, config: Path) -> bool:
    try:
        named = dict(pairwise(manager.command())).get("--config")
    except OSError:
        return False
    return named is not None and Path(named).resolve() == config.resolve()


def _becomes_healthy(state_dir: Path, timeout: float) -> bool:
    from http.client import HTTPConnection, HTTPException

    from app.statedir import advertised_url, is_claimed

    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        with suppress(OSError, HTTPException):
            address = urlsplit(advertised_url(state_dir)).netloc
            with closing(HTTPConnection(address, timeout=left)) as connection:
                connection.request("GET", "/healthz")
                # The lock is tested last, because a daemon that starts during the test could not
                # take the lock.
                if connection.getresponse().status == 200 and is_claimed(state_dir):
                    return True
        time.sleep(0.1)
    return False


def _program() -> str:
    """Return this installation's own script, since PATH may lead to another installation's."""
    found = shutil.which("stablehand", path=sysconfig.get_path("scripts"))
    return found or str(Path(sys.argv[0]).absolute())


def _environment(has_proxy_file: bool) -> dict[str, str]:
    """Return the variables for the service. Secrets are refused, as any user can read a unit."""
    from app.settings.inherited import from_anywhere, passed_variables, withheld_proxies
    from app.settings.layers import PREFIX, is_secret_variable

    if (proxies := withheld_proxies(os.environ)) and not has_proxy_file:
        raise Failure(
            f"other users could read the password of {proxies[0]} in a service's file. Save its "
            "value in a file of mode 600, name that as `proxy_file` under [network], and try again."
        )
    settings = {name: text for name, text in os.environ.items() if name.startswith(PREFIX)}
    for name, text in settings.items():
        if is_secret_variable(name, text):
            raise Failure(
                f"other users could read {name} in a service's file; "
                "move it to a file of mode 600 that `env_file`, `alerts.urls_file` or "
                "`alerts.heartbeat_url_file` names, and unset it."
            )
    paths = {name: from_anywhere(os.environ[name]) for name in _OWN_PATHS if os.getenv(name)}
    return passed_variables(os.environ) | paths | settings
