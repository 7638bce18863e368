"""`stablehand hosts users` makes the users that jobs run as. It needs no daemon and no config."""

import os
import pwd
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.common import Failure, config_path
from app.logs import inert

if TYPE_CHECKING:
    from app.settings import Host, ProcessHost

MOST_USERS = 256


def users(
    ctx: typer.Context,
    group: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="By default from the config, or stablehand-jobs."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=MOST_USERS, help="Users in all. By default `max_runners`, 32."
        ),
    ] = None,
    daemon_user: Annotated[
        str | None,
        typer.Option(metavar="USER", help="Who runs Stablehand. By default you, also under sudo."),
    ] = None,
    root: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="The folder for runners. It is made if missing."),
    ] = None,
) -> None:
    """Give each runner a user of its own: print the commands for that or, as root, run them."""
    import asyncio
    import subprocess

    import tomlkit

    from app.backends.process import job_user_problems
    from app.backends.process.provision import commands_for
    from app.scaler.hosts.backend import BackendError

    daemon, is_root = _daemon(daemon_user), os.geteuid() == 0
    # The default config file, and any `~` in it, belong to the daemon's user.
    if daemon.pw_uid != os.geteuid():
        os.environ["HOME"] = daemon.pw_dir
    host = _host(ctx, group, root)
    count = count or min(host.max_runners, MOST_USERS)
    try:
        commands = commands_for(host, count, daemon.pw_name, "" if is_root else "sudo ")
    except BackendError as error:
        raise Failure(f"{error}.") from None
    # Without root, standard output holds only the commands, so that it can be piped to a shell.
    remarks = sys.stdout if is_root else sys.stderr
    if not is_root:
        print("Run these commands, or run this one again as root.\n", file=remarks)
    for command in commands:
        print(command, flush=True)
        # After `su`, PATH may lack the folders that hold root's programs.
        path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
        if is_root and subprocess.run(["/bin/sh", "-ec", command], env={"PATH": path}).returncode:
            raise Failure("that command failed. Put that right, and run this again to go on.")
    if is_root and (problems := asyncio.run(job_user_problems((), host))):
        first = problems[0]
        raise Failure(f"the users exist, but cannot run jobs. {first.summary} {first.next_step}")
    if is_root and daemon.pw_uid not in (0, host.root.stat().st_uid):
        chown = shlex.join(["chown", daemon.pw_name, str(host.root)])
        raise Failure(f"the users exist, but the daemon must own {host.root}; run `{chown}`.")
    lines = tomlkit.dumps({"run_as": host.run_as, "root": str(host.root)})
    done = "The users are ready. Put" if is_root else "Then put"
    print(
        f"\n{done} this in the host's section of the config file:\n\n{lines}", end="", file=remarks
    )


def _host(ctx: typer.Context, group: str | None, root: Path | None) -> "ProcessHost":
    from pydantic import ValidationError

    from app.backends.process.provision import DEFAULT_GROUP, SHARED_ROOT
    from app.settings import ProcessHost
    from app.settings.wording import reason

    values: dict[str, Any] = {"run_as": f"%{DEFAULT_GROUP}", "root": SHARED_ROOT}
    group = group and group.removeprefix("%")
    if known := next((h for h in _hosts_with_groups(ctx) if group in (None, h.job_group)), None):
        values |= {"run_as": f"%{known.job_group}", "max_runners": known.max_runners}
        # The default `root` lies in a home, which job users can seldom enter.
        if known.runner_root and not known.runner_root.is_relative_to(Path.home()):
            values["root"] = known.runner_root
    values |= {"run_as": f"%{group}"} if group is not None else {}
    values |= {"root": root.absolute()} if root else {}
    try:
        return ProcessHost.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        option = "--root" if first["loc"] == ("root",) else "--group"
        raise Failure(f"{option}: {reason(first)}.") from None


def _hosts_with_groups(ctx: typer.Context) -> list["Host"]:
    """Return the local hosts that have job groups, or none if the config does not load.

    A config without `run_as` does not load, and this command is the remedy for that.
    """
    from app.settings import SettingsError
    from app.settings.layers import Layers

    try:
        hosts = Layers.read(config_path(ctx), os.environ).resolve().hosts.values()
    except SettingsError as error:
        print(f"stablehand: going by the defaults, not the config. {inert(error)}", file=sys.stderr)
        return []
    return [host for host in hosts if host.is_local and host.job_group]


def _daemon(given: str | None) -> pwd.struct_passwd:
    through_sudo = os.environ.get("SUDO_USER") if os.geteuid() == 0 else None
    name = given or through_sudo or pwd.getpwuid(os.geteuid()).pw_name
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise Failure(f"there is no user named {name}.") from None
