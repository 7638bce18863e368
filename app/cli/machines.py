"""`stablehand hosts check` tries another machine. It needs no daemon and no config file."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import Failure, JsonOption, say, show_json
from app.cli.doctor import show_report
from app.model.problem import CheckResult, Passed, error, has_error
from app.status.doctor.report import row_of

if TYPE_CHECKING:
    from app.settings import Settings


def check(
    machine: Annotated[
        str, typer.Argument(metavar="USER@MACHINE", help="The machine, written as for `ssh`.")
    ],
    ssh_config_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Use this file in place of your own SSH config.",
            exists=True,
            dir_okay=False,
            resolve_path=True,
        ),
    ] = None,
    agent_command: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run this in place of `stablehand agent`.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Try a machine over SSH, and print the lines that add it to the config file."""
    import asyncio

    import tomlkit

    given = {"ssh": machine, "ssh_config_file": ssh_config_file, "agent_command": agent_command}
    name, section = _name_for(machine), {key: str(value) for key, value in given.items() if value}
    hosts = {name: {"ssh": machine, **section, "trust_jobs": True}}
    results, answers = asyncio.run(_examine(name, _settings(hosts)))
    with_users = answers and asyncio.run(_with_job_users(name, section))
    lines = tomlkit.dumps({"hosts": with_users or hosts}) if answers else None
    healthy, rows = not has_error(results), [row_of(each) for each in results]
    if as_json:
        show_json({"ok": healthy, "findings": rows, "config": lines})
    else:
        show_report(rows)
        if lines:
            say("", "Add this to the config file:", "", *lines.splitlines(), "")
        if lines and not with_users:
            say(
                "Jobs then run as that user, and can change each other. To give each runner a user "
                "of its own, run `stablehand hosts users` there, and then this command again."
            )
    raise typer.Exit(0 if healthy else 1)


async def _with_job_users(name: str, section: dict[str, str]) -> dict[str, object] | None:
    """Return the host's section with the default job users, if the machine has those users."""
    from app.backends.process.provision import DEFAULT_GROUP, SHARED_ROOTS
    from app.scaler.hosts.backend import HostConfig
    from app.status.doctor.machine import INSTALL_ID
    from app.status.doctor.ssh import ChecksOverSsh

    def config_of(host: object) -> HostConfig:
        return HostConfig.of(name, _settings({name: host}), INSTALL_ID)

    checks = ChecksOverSsh()
    platform = (await checks.state(config_of(section))).report.platform
    host = {**section, "run_as": f"%{DEFAULT_GROUP}", "root": str(SHARED_ROOTS[platform.os])}
    results = await checks.examine(config_of(host), runs_jobs=True, alone=False)
    return None if has_error(results) else {name: host}


def _name_for(machine: str) -> str:
    address = machine.removeprefix("ssh://").rpartition("@")[2]
    word = address if re.match(r"[\d.]+(:|$)|\[|.*:.*:", address) else re.split("[.:]", address)[0]
    return re.sub(r"[^A-Za-z0-9]+", "-", word).strip("-")[:32] or "machine"


def _settings(hosts: object) -> "Settings":
    from pydantic import ValidationError

    from app.settings import Settings

    try:
        return Settings.model_validate({"hosts": hosts})
    except ValidationError:
        raise Failure("write the machine as for ssh, like ci@mini2.local.") from None


async def _examine(name: str, settings: "Settings") -> tuple[list[CheckResult], bool]:
    """Return the results of the checks, and whether the machine's agent can be used."""
    from app.scaler.hosts.backend import HostConfig
    from app.status.doctor.machine import INSTALL_ID
    from app.status.doctor.ssh import ChecksOverSsh

    config, checks = HostConfig.of(name, settings, INSTALL_ID), ChecksOverSsh()
    connection, *rest = await checks.examine(config, runs_jobs=True, alone=True)
    if connection.level == "error":
        return [connection, *rest], False
    if not (state := await checks.state(config)).problem:
        platform = state.report.platform
        detail = f"Its runners get the labels {platform.os} and {platform.arch}."
        return [connection, Passed(connection.subject, detail), *rest], True
    return [error(connection.subject, "down", state.problem)], False
