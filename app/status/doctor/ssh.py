"""Checks of a host on another machine: of the way there, and then those that its agent makes."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace

from app.backends.ssh.backend import connection_to, for_agent
from app.backends.ssh.connection import Connection, connect
from app.backends.ssh.failures import SshError
from app.backends.ssh.protocol import Edition
from app.logs import inert
from app.model.host import HostState
from app.scaler.hosts.backend import BackendError, HostConfig
from app.scaler.hosts.hosts import Hosts
from app.status.doctor.finding import Finding
from app.status.doctor.machine import MachineChecks
from app.status.problem import as_sentence

MAX_FINDINGS = 50


class ChecksOverSsh(MachineChecks):
    def __init__(self, watched: Hosts | None = None) -> None:
        self._watched = watched

    async def state(self, config: HostConfig) -> HostState:
        try:
            async with self._connection(config) as connection:
                return await connection.stub(MachineChecks).state(for_agent(config))
        except BackendError as error:
            return HostState(problem=str(error))

    async def examine(self, config: HostConfig, runs_jobs: bool, alone: bool) -> list[Finding]:
        check, machine = f"host {config.name}", config.host.ssh
        monitor = self._watched.monitors.get(config.name) if self._watched else None
        if self._watched and not (monitor and monitor.has_started):
            return []  # The daemon is about to connect, and checks again once it has.
        try:
            async with self._connection(config) as connection:
                connection.require_our_edition()
                checks = connection.stub(MachineChecks)
                theirs = await checks.examine(for_agent(config), runs_jobs, alone)
        except SshError as error:
            return [Finding(check, "problem", str(error), error.fix, error.topic)]
        except BackendError as error:
            fix = f"Correct it under [hosts.{config.name}] in the config file, or on {machine}."
            return [Finding(check, "problem", as_sentence(str(error)), fix)]
        return [
            *_of_connection(check, connection),
            *(
                replace(each, check=check, fix=each.fix and f"On {machine}: {each.fix}", topic="")
                for each in theirs[:MAX_FINDINGS]
            ),
        ]

    @asynccontextmanager
    async def _connection(self, config: HostConfig) -> AsyncIterator[Connection]:
        """A daemon's own, or else one that only looks."""
        if self._watched is None:
            async with connect(config.host) as connection:
                yield connection
        else:
            yield await connection_to(self._watched, config.name)


def _of_connection(check: str, connection: Connection) -> Iterator[Finding]:
    machine, version = connection.host.ssh, connection.edition.version
    if version == Edition.ours().version:
        yield Finding(check, "ok", f"{machine} answers, with Stablehand {version}.")
    else:
        detail = f"{machine} has another version, {version}, which works with this one."
        yield Finding(check, "note", detail, "Upgrade it when it suits you.", "other-version")
    if chatter := connection.chatter.strip():
        words = inert(chatter.splitlines()[0][:80])
        detail = f"A shell profile on {machine} prints text ({words}), which can garble replies."
        fix = "Print only in interactive shells: put `case $- in *i*) ... esac` around it there."
        yield Finding(check, "warning", detail, fix, "profile-prints")
