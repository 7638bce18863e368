"""`stablehand service`: run the daemon under systemd or launchd, as the user who asks."""

import getpass
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from app.cli import units
from app.cli.common import Failure, config_path, say

commands = typer.Typer(help="Run the daemon under systemd or launchd.", no_args_is_help=True)

SystemOption = Annotated[
    bool,
    typer.Option("--system", help="A system unit, which starts at boot. Calls sudo by itself."),
]

_UNIT = "stablehand.service"
_OWN_PATHS = ("XDG_STATE_HOME", "KUBECONFIG", "DOCKER_CONFIG")  # which jobs do not get


@dataclass(frozen=True)
class Manager:
    """Where a service's file goes, and the commands that put it in and out of force."""

    path: Path
    start: list[list[str]]
    stop: list[str]
    advice: list[str]
    sudo: tuple[str, ...] = ()

    def run(self, command: list[str], text: str = "") -> None:
        command = [*self.sudo, *command]
        if subprocess.run(command, input=text, text=True, stdout=subprocess.DEVNULL).returncode:
            raise Failure(f"`{shlex.join(command)}` failed.")


@commands.command()
def install(
    ctx: typer.Context,
    system: SystemOption = False,
    only_print: Annotated[
        bool, typer.Option("--print", help="Print the file and install nothing.")
    ] = False,
) -> None:
    """Install and start the service, with this config file and this shell's variables."""
    from app.settings.live import LiveSettings

    # A wrong setting is easier to see here than in the service's log.
    settings = LiveSettings(config_path(ctx), os.environ)
    environment = _environment(has_proxy_file=bool(settings.network.proxy))
    manager = _manager(system)
    command = [_program(), "--config", str(config_path(ctx)), "serve"]
    if sys.platform == "darwin":
        text = units.launchd_agent(command, environment, _launchd_log())
    else:
        text = units.systemd_unit(command, environment, getpass.getuser() if system else None)
    if only_print:
        print(text, end="")
        return
    if not shutil.which(manager.stop[0]):
        raise Failure(f"this machine has no {manager.stop[0]}; --print shows what a service needs.")
    manager.run(["mkdir", "-p", str(manager.path.parent)])
    manager.run(["tee", str(manager.path)], text)
    for step in manager.start:
        manager.run(step)
    say(f"Installed {manager.path}. It serves {config_path(ctx)} as {getpass.getuser()}.")
    say(*manager.advice)


@commands.command()
def uninstall(system: SystemOption = False) -> None:
    """Stop and remove the service. Running jobs finish, and the config and state stay."""
    manager = _manager(system)
    if not manager.path.exists():
        raise Failure(f"no service is installed at {manager.path}.")
    manager.run(manager.stop)
    manager.run(["rm", str(manager.path)])
    say(f"Removed {manager.path}.")


def _manager(system: bool) -> Manager:
    if sys.platform != "darwin":
        return _system_unit() if system else _user_unit()
    if system:
        raise Failure("--system is for systemd. On macOS the service is a launchd agent.")
    path = Path.home() / f"Library/LaunchAgents/{units.LAUNCHD_LABEL}.plist"
    stop = ["launchctl", "unload", str(path)]
    start = [*([stop] if path.exists() else []), ["launchctl", "load", "-w", str(path)]]
    return Manager(
        path, start, stop, [f"Log: {_launchd_log()}", "It runs while you are logged in."]
    )


def _system_unit() -> Manager:
    sudo = ("sudo",) if os.geteuid() else ()
    start, stop = _systemctl()
    advice = ["Log: journalctl -u stablehand"]
    return Manager(Path("/etc/systemd/system", _UNIT), start, stop, advice, sudo)


def _user_unit() -> Manager:
    import platformdirs

    start, stop = _systemctl("--user")
    advice = [
        "Log: journalctl --user -u stablehand",
        "To start it at boot and keep it and its jobs after you log out: loginctl enable-linger",
    ]
    return Manager(platformdirs.user_config_path() / "systemd/user" / _UNIT, start, stop, advice)


def _systemctl(*options: str) -> tuple[list[list[str]], list[str]]:
    verbs = (["daemon-reload"], ["enable", _UNIT], ["restart", _UNIT], ["disable", "--now", _UNIT])
    *start, stop = (["systemctl", *options, *verb] for verb in verbs)
    return start, stop


def _launchd_log() -> Path:
    return Path.home() / "Library/Logs/stablehand.log"


def _program() -> str:
    """This installation's own script, where PATH may lead to another."""
    found = shutil.which("stablehand", path=sysconfig.get_path("scripts"))
    return found or str(Path(sys.argv[0]).absolute())


def _environment(has_proxy_file: bool) -> dict[str, str]:
    """What the daemon and its jobs go by, unless it may be a secret: any user can read a unit."""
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
                "move it to the config file, and unset it."
            )
    paths = {name: from_anywhere(os.environ[name]) for name in _OWN_PATHS if os.getenv(name)}
    return passed_variables(os.environ) | paths | settings
