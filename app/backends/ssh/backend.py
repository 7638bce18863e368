"""Keeps the daemon's connection to a host that has `ssh`, and passes each call to its agent."""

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
LONGEST_LOGIN_RETRY = 60.0  # Servers ban an address that keeps failing to log in.
# A start has a timeout, because heartbeats do not show that it is stuck, and a job waits for it.
START_TIMEOUT = 600.0
# An agent of another edition is replaced this often, because only a new agent shows that its
# machine has been upgraded.
UPGRADE_WAIT = 45.0
# Changes are passed on at most this often, however often an agent reports them.
NEWS_INTERVAL = 0.05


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
            raise BackendError(
                f"the agent did not start the runner in {START_TIMEOUT:.0f} s"
            ) from None

    async def resize(self, sizes: dict[str, JobSize]) -> None:
        """Send the sizes to the agent. Without a connection they are kept for the next agent."""
        self._context.sizes = sizes
        if self._connection:
            # If the connection has just ended, the next agent gets the sizes.
            with suppress(SshError):
                await self._send_sizes(self._connection)

    async def adopted(self) -> Adoptions:
        ahead = (await self.connection()).clock_ahead
        found = await (await self._backend()).adopted()
        runners = (replace(r, created_at=_a_date(r.created_at - ahead)) for r in found.runners)
        return replace(found, runners=tuple(runners))

    async def aclose(self) -> None:
        """The connection ends with the context's tasks."""

    async def _backend(self, *, same_edition: bool = False) -> Backend:
        """Return the agent's backend, after sending it any new config.

        An agent of another edition can still list and remove runners, but might misread a launch's
        rules.
        """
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
        loop, attempts = asyncio.get_running_loop(), 1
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
            attempts = 1 if lasted else attempts + 1
            pause = backoff_delay(attempts, first=FIRST_RETRY, longest=self._longest_retry)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._reconfigured.wait()

    @property
    def _longest_retry(self) -> float:
        refused = isinstance(self._failure, SshError) and self._failure.topic == "login-refused"
        return LONGEST_LOGIN_RETRY if refused else LONGEST_RETRY

    async def _hold_connection(self) -> None:
        """Connect, and pass on changes until the connection ends. Raise if it cannot be made."""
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
    """Return the daemon's connection to a host, for calling the agent's other services."""
    if not isinstance(backend := await hosts.backend(name), SshBackend):
        raise BackendError("the host's runners on this machine are still being wound down")
    return await backend.connection()


def for_agent(config: HostConfig) -> HostConfig:
    """Return the config for the agent: a local host, without the daemon's folder and secrets."""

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
