"""`stablehand hosts check`: tries another machine. It needs no daemon and no config file."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import Failure, JsonOption, say, show_json
from app.cli.doctor import show_findings

if TYPE_CHECKING:
    from app.settings import Settings
    from app.status.doctor.finding import Finding


def check(
    machine: Annotated[str, typer.Argument(metavar="USER@MACHINE", help="As `ssh` takes it.")],
    ssh_config_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="In place of your own SSH config.",
            exists=True,
            dir_okay=False,
            resolve_path=True,
        ),
    ] = None,
    agent_command: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="In place of `stablehand agent`.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Try a machine over SSH, and print the lines that add it to the config file."""
    import asyncio

    import tomlkit

    given = {"ssh": machine, "ssh_config_file": ssh_config_file, "agent_command": agent_command}
    name, section = _name_for(machine), {key: str(value) for key, value in given.items() if value}
    hosts = {name: {"ssh": machine, **section, "trust_jobs": True}}
    findings, answers = asyncio.run(_examine(name, _settings(hosts)))
    lines = tomlkit.dumps({"hosts": hosts}) if answers else None
    healthy = all(finding.level != "problem" for finding in findings)
    if as_json:
        show_json({"ok": healthy, "findings": list(map(asdict, findings)), "config": lines})
    else:
        show_findings(findings)
        if lines:
            say("", "Add this to the config file:", "", *lines.splitlines(), "")
            say("Jobs then run as that user. For another, set `run_as` in place of `trust_jobs`.")
    raise typer.Exit(0 if healthy else 1)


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


async def _examine(name: str, settings: "Settings") -> tuple[list["Finding"], bool]:
    """And whether an agent there can be used."""
    from app.scaler.hosts.backend import HostConfig
    from app.status.doctor.finding import Finding
    from app.status.doctor.machine import INSTALL_ID
    from app.status.doctor.ssh import ChecksOverSsh

    config, checks = HostConfig.of(name, settings, INSTALL_ID), ChecksOverSsh()
    findings = await checks.examine(config, runs_jobs=True, alone=True)
    if findings[0].level == "problem":
        return findings, False
    if not (state := await checks.state(config)).problem:
        platform = state.report.platform
        detail = f"Its runners get the labels {platform.os} and {platform.arch}."
        return [findings[0], Finding(findings[0].check, "ok", detail), *findings[1:]], True
    return [Finding(findings[0].check, "problem", state.problem)], False
