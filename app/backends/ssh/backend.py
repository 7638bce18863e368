"""The daemon's end of a host that has `ssh`: it keeps a connection, and passes each call on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from app.backends.base import BackendContext
from app.backends.ssh import failures
from app.backends.ssh.connection import Connection, connect
from app.backends.ssh.failures import SshError
from app.backends.ssh.protocol import Session, calls_of
from app.backoff import backoff_delay
from app.model.host import HostReport
from app.model.instance import Adoptions, LaunchSpec
from app.model.size import JobSize
from app.scaler.hosts.backend import Backend, BackendError, HostConfig
from app.scaler.hosts.hosts import Hosts
from app.settings.hosts import BaseHost, Host

FIRST_RETRY = 0.5
LONGEST_RETRY = 10.0
LONGEST_LOGIN_RETRY = 60.0  # servers ban an address that keeps failing to log in
START_TIMEOUT = 600.0  # a job waits on it, and heartbeats do not show that it is stuck
UPGRADE_WAIT = 45.0  # an upgrade there shows only in a new agent
NEWS_INTERVAL = 0.05  # at least, however often an agent claims to have some


class SshBackend:
    """While there is no connection, calls fail at once with the reason."""

    def __init__(self, context: BackendContext) -> None:
        self._context = context
        self._connection: Connection | None = None
        self._sent: HostConfig | None = None
        self._failure = BackendError()
        self._tried = asyncio.Event()
        self._reconfigured = asyncio.Event()
        context.spawn(self._keep_connected(), "connection")

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name not in calls_of(Backend):
            raise AttributeError(name)

        async def passed_on(*arguments: Any) -> Any:
            return await getattr(await self._backend(), name)(*arguments)

        return passed_on

    async def connection(self) -> Connection:
        await self._tried.wait()
        if self._connection is None:
            failure = self._failure
            raise failure.again() if isinstance(failure, SshError) else BackendError(str(failure))
        return self._connection

    async def configure(self, config: HostConfig) -> None:
        before, self._context.config = self._context.config, config
        if config != before:
            self._reconfigured.set()
        if self._connection and _way_in(config.host) != _way_in(self._connection.host):
            self._connection.hang_up(failures.lost(config.host, "is being made anew"))

    async def changed(self) -> None:
        await self._context.news.wait()
        self._context.news.clear()

    async def report(self) -> HostReport:
        return await (await self._backend(same_edition=True)).report()

    async def purge(self, successor: str | None) -> None:
        await (await self._backend()).purge(successor)
        await (await self.connection()).stub(Session).leave()

    async def start(self, spec: LaunchSpec) -> None:
        try:
            async with asyncio.timeout(START_TIMEOUT):
                await (await self._backend(same_edition=True)).start(spec)
        except TimeoutError:
            raise BackendError(f"its agent did not start it in {START_TIMEOUT:.0f} s") from None

    async def resize(self, sizes: dict[str, JobSize]) -> None:
        """Without a connection the sizes wait, since every new agent is told them."""
        self._context.sizes = sizes
        if self._connection:
            with suppress(SshError):  # That connection has ended.
                await self._send_sizes(self._connection)

    async def adopted(self) -> Adoptions:
        ahead = (await self.connection()).clock_ahead
        found = await (await self._backend()).adopted()
        runners = (replace(r, created_at=_a_date(r.created_at - ahead)) for r in found.runners)
        return replace(found, runners=tuple(runners))

    async def aclose(self) -> None:
        """The connection ends with the context's tasks."""

    async def _backend(self, *, same_edition: bool = False) -> Backend:
        """Another edition still lists and removes runners, but might misread a launch's rules."""
        connection, config = await self.connection(), self._context.config
        if same_edition:
            connection.require_our_edition()
        backend = connection.stub(Backend)
        if self._sent != config:
            await backend.configure(for_agent(config))
            self._sent = config
        return backend

    async def _send_sizes(self, connection: Connection) -> None:
        if not connection.is_another_edition:
            await connection.stub(Backend).resize(self._context.sizes)

    async def _keep_connected(self) -> None:
        loop, failures = asyncio.get_running_loop(), 1
        while True:
            began = loop.time()
            self._reconfigured.clear()
            try:
                await self._hold_connection()
            except BackendError as error:
                self._failure = error
            self._tried.set()
            self._context.changed()
            lasted = loop.time() - began > LONGEST_LOGIN_RETRY
            failures = 1 if lasted else failures + 1
            pause = backoff_delay(failures, first=FIRST_RETRY, longest=self._longest_retry)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._reconfigured.wait()

    @property
    def _longest_retry(self) -> float:
        refused = isinstance(self._failure, SshError) and self._failure.topic == "login-refused"
        return LONGEST_LOGIN_RETRY if refused else LONGEST_RETRY

    async def _hold_connection(self) -> None:
        """Raises if there was none."""
        config = self._context.config
        async with connect(config.host) as connection:
            await connection.stub(Session).open(for_agent(config))
            self._connection, self._sent = connection, config
            self._tried.set()
            try:
                async with asyncio.timeout(UPGRADE_WAIT if connection.is_another_edition else None):
                    await self._send_sizes(connection)
                    await self._pass_on_news(connection)
            except TimeoutError:
                self._failure = failures.other_version(config.host, connection.edition)
            except BackendError as error:
                self._failure = error
            finally:
                self._connection = None

    async def _pass_on_news(self, connection: Connection) -> None:
        backend = connection.stub(Backend)
        while True:
            self._context.changed()
            await asyncio.sleep(NEWS_INTERVAL)
            await backend.changed()


async def connection_to(hosts: Hosts, name: str) -> Connection:
    """The one that the daemon keeps, for the other things that an agent serves."""
    if not isinstance(backend := await hosts.backend(name), SshBackend):
        raise BackendError("its runners on this machine are still being wound down")
    return await backend.connection()


def for_agent(config: HostConfig) -> HostConfig:
    """There the host is a local one. The agent has a state folder and secrets of its own."""

    def local(host: Host) -> Host:
        return host.model_copy(update={"ssh": None, "ssh_config_file": None})

    neighbours = {name: local(host) for name, host in config.neighbours.items()}
    return replace(
        config, host=local(config.host), neighbours=neighbours, state_dir=Path(), secrets=()
    )


def _way_in(host: BaseHost) -> object:
    return host.ssh_config_file, host.agent_command


def _a_date(seconds: float) -> float:
    return min(max(seconds, 0), 2**33)
