"""`stablehand hosts check` tries another machine. It needs no daemon and no config file."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import Failure, JsonOption, say, show_json
from app.cli.doctor import announce_guests, show_report
from app.model.problem import CheckResult, Passed, as_sentence, error, has_error
from app.status.doctor.report import row_of

if TYPE_CHECKING:
    from app.scaler.hosts.backend import HostConfig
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
    image: Annotated[
        str | None,
        typer.Option(
            "--image",
            metavar="IMAGE",
            help="Try it as a host of virtual machines, by booting a guest of this image.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Try a machine over SSH, and print the lines that add it to the config file."""
    import asyncio

    import tomlkit

    given = {"ssh": machine, "ssh_config_file": ssh_config_file, "agent_command": agent_command}
    name, section = _name_for(machine), {key: str(value) for key, value in given.items() if value}
    kind = {"backend": "vm", "image": image} if image else {"trust_jobs": True}
    hosts = {name: {"ssh": machine, **section, **kind}}
    results, answers = asyncio.run(_examine(name, _settings(hosts)))
    for_processes = answers and not image
    with_users = for_processes and asyncio.run(_with_job_users(name, section))
    lines = tomlkit.dumps({"hosts": with_users or hosts}) if answers else None
    healthy, rows = not has_error(results), [row_of(each) for each in results]
    if as_json:
        show_json({"ok": healthy, "findings": rows, "config": lines})
    else:
        show_report(rows)
        if lines:
            say("", "Add this to the config file:", "", *lines.splitlines(), "")
        if for_processes and not with_users:
            say(
                "Jobs then run as that user, and can change each other. To give each runner a user "
                "of its own, run `stablehand hosts users` there, and then this command again."
            )
        if for_processes and asyncio.run(_has_hypervisor(name, section)):
            say("That machine also has a hypervisor. For a virtual machine per job, add --image.")
    raise typer.Exit(0 if healthy else 1)


async def _has_hypervisor(name: str, section: dict[str, str]) -> bool:
    from app.status.doctor.ssh import ChecksOverSsh

    host = {**section, "backend": "vm", "image": "none"}
    return not (await ChecksOverSsh().state(_config_of(name, _settings({name: host})))).problem


async def _with_job_users(name: str, section: dict[str, str]) -> dict[str, object] | None:
    """Return the host's section with the default job users, if the machine has those users."""
    from app.backends.process.provision import DEFAULT_GROUP, SHARED_ROOTS
    from app.status.doctor.ssh import ChecksOverSsh

    checks = ChecksOverSsh()
    platform = (await checks.state(_config_of(name, _settings({name: section})))).report.platform
    host = {**section, "run_as": f"%{DEFAULT_GROUP}", "root": str(SHARED_ROOTS[platform.os])}
    config = _config_of(name, _settings({name: host}))
    results = await checks.examine(config, runs_jobs=True, alone=False)
    return None if has_error(results) else {name: host}


def _config_of(name: str, settings: "Settings") -> "HostConfig":
    from app.backends.checks import INSTALL_ID
    from app.scaler.hosts.backend import HostConfig

    return HostConfig.of(name, settings, INSTALL_ID)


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
    """Return the results of the checks, and whether the machine can be used as that host."""
    from app.status.doctor.ssh import ChecksOverSsh

    config, checks = _config_of(name, settings), ChecksOverSsh()
    connection, *rest = await checks.examine(config, runs_jobs=True, alone=True)
    if connection.level == "error":
        return [connection, *rest], False
    if not (state := await checks.state(config)).problem:
        platform = state.report.platform
        detail = f"Its runners get the labels {platform.os} and {platform.arch}."
        tried = await checks.trial(config) if announce_guests(settings) else []
        return [connection, Passed(connection.subject, detail), *rest, *tried], not has_error(tried)
    return [error(connection.subject, "down", as_sentence(state.problem))], False
