"""Checks the SSH connection to a host on another machine, then asks its agent to check the rest."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace

from app.backends.ssh.backend import connection_to, for_agent
from app.backends.ssh.connection import Connection, connect
from app.backends.ssh.failures import SshError
from app.backends.ssh.protocol import Edition
from app.logs import inert
from app.model.host import HostState
from app.model.problem import CheckResult, Passed, as_sentence, error, note, warning
from app.scaler.hosts.backend import BackendError, HostConfig
from app.scaler.hosts.hosts import Hosts
from app.status.doctor.machine import MachineChecks
from app.status.reported import reported_by

MAX_RESULTS = 50


class ChecksOverSsh(MachineChecks):
    def __init__(self, watched: Hosts | None = None) -> None:
        self._watched = watched

    async def state(self, config: HostConfig) -> HostState:
        try:
            async with self._connection(config) as connection:
                return await connection.stub(MachineChecks).state(for_agent(config))
        except BackendError as failure:
            return HostState(problem=str(failure))

    async def examine(self, config: HostConfig, runs_jobs: bool, alone: bool) -> list[CheckResult]:
        check, machine = f"host {config.name}", config.host.ssh
        monitor = self._watched.monitors.get(config.name) if self._watched else None
        if self._watched and not (monitor and monitor.has_started):
            return []  # The daemon is about to connect, and checks again once it has.
        try:
            async with self._connection(config) as connection:
                connection.require_our_edition()
                checks = connection.stub(MachineChecks)
                theirs = await checks.examine(for_agent(config), runs_jobs, alone)
        except SshError as failure:
            return [error(check, failure.topic, str(failure), failure.fix)]
        except BackendError as failure:
            fix = f"Correct it under [hosts.{config.name}] in the config file, or on {machine}."
            return [error(check, "unchecked", as_sentence(str(failure)), fix)]
        return [
            *_of_connection(check, connection),
            *(_from_agent(config, each) for each in theirs[:MAX_RESULTS]),
        ]

    async def trial(self, config: HostConfig) -> list[CheckResult]:
        try:
            async with self._connection(config) as connection:
                if connection.is_another_edition:
                    return []  # `examine` reports this.
                theirs = await connection.stub(MachineChecks).trial(for_agent(config))
        except BackendError as failure:
            step = "Run `stablehand doctor` again."
            return [error(f"host {config.name}", "untried", as_sentence(str(failure)), step)]
        return [_from_agent(config, each) for each in theirs[:MAX_RESULTS]]

    @asynccontextmanager
    async def _connection(self, config: HostConfig) -> AsyncIterator[Connection]:
        """Use the daemon's connection to the host. Without a daemon, open a temporary one."""
        if self._watched is None:
            async with connect(config.host) as connection:
                yield connection
        else:
            yield await connection_to(self._watched, config.name)


def _from_agent(config: HostConfig, result: CheckResult) -> CheckResult:
    if isinstance(result, Passed):
        return replace(result, subject=f"host {config.name}")
    step = result.next_step and f"On {config.host.ssh}: {result.next_step}"
    return replace(reported_by(config.name, replace(result, next_step=step)), output=result.output)


def _of_connection(check: str, connection: Connection) -> Iterator[CheckResult]:
    machine, version = connection.host.ssh, connection.edition.version
    if version == Edition.ours().version:
        yield Passed(check, f"{machine} answers, with Stablehand {version}.")
    else:
        headline = f"{machine} has another version, {version}, which works with this one."
        yield note(check, "other-version", headline, "Upgrade that machine when it suits you.")
    if chatter := connection.chatter.strip():
        words = inert(chatter.splitlines()[0][:80])
        headline = f"A shell profile on {machine} prints text ({words}), which can garble replies."
        fix = "Print only in interactive shells: put `case $- in *i*) ... esac` around it there."
        yield warning(check, "profile-prints", headline, fix)
