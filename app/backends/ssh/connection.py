"""Manages one connection to an agent: the greeting, overlapping calls, and the heartbeat."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from app.backends.base import contained
from app.backends.ssh import failures, protocol
from app.backends.ssh.client import find_stablehand, ssh
from app.backends.ssh.failures import SshError
from app.backends.ssh.protocol import (
    GREETING,
    MAX_LINE,
    CallReply,
    CallRequest,
    Edition,
    RemoteCall,
    Session,
    calls_of,
    line_of,
)
from app.backends.ssh.replies import MAX_TEXT, vetted
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import BaseHost
from app.tasks import background

log = logging.getLogger(__name__)

MAX_CHATTER = 2**16  # A shell profile may print this many characters before the greeting.
KEPT_ERRORS = 4096  # This many bytes of the agent's standard error are kept.

T = TypeVar("T")


@asynccontextmanager
async def connect(host: BaseHost) -> AsyncIterator["Connection"]:
    """Connect to a host's agent. Raise `SshError` if no agent answers."""
    async with ssh(host, host.agent_command) as process, background() as tasks:
        connection = Connection(host, process)
        try:
            await connection.begin(tasks)
            yield connection
        finally:
            connection.hang_up(failures.lost(host, "was closed"))


class Connection:
    edition: Edition  # This is the agent's edition.

    def __init__(self, host: BaseHost, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.host = host
        self.chatter = ""  # This text was printed before the greeting.
        self.clock_ahead = 0.0  # The agent's clock is this many seconds ahead of ours.
        self.failure: SshError | None = None  # This says why the connection has ended.
        self._process = process
        self._requests, self._replies, self._errors = process.stdin, process.stdout, process.stderr
        self._said = b""
        self._greeted = False
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[CallReply | None]] = {}

    def stub(self, interface: Callable[..., T]) -> T:
        """Return a proxy for the agent's side of an interface. Its calls raise `BackendError`."""
        calls = calls_of(cast(type, interface))
        return cast(T, SimpleNamespace(**{n: partial(self._call, c) for n, c in calls.items()}))

    def require_our_edition(self) -> None:
        if self.is_another_edition:
            raise failures.other_version(self.host, self.edition)

    @property
    def is_another_edition(self) -> bool:
        return self.edition.fingerprint != Edition.ours().fingerprint

    async def begin(self, tasks: asyncio.TaskGroup) -> None:
        errors = tasks.create_task(self._read_errors())
        try:
            async with asyncio.timeout(protocol.SILENCE):
                self._greeted = await self._read_greeting()
                if not self._greeted:
                    await asyncio.gather(self._process.wait(), errors)
        except TimeoutError:
            pass
        if not self._greeted:
            raise await self._why_no_agent()
        self._said = b""
        tasks.create_task(self._read_replies())
        await self._ping()
        tasks.create_task(self._keep_pinging())

    def hang_up(self, failure: SshError) -> None:
        self.failure = self.failure or failure
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result(None)

    async def _call(self, call: RemoteCall, *arguments: Any) -> Any:
        id, waiting = self._send(call, *arguments)
        try:
            reply = await waiting
        except asyncio.CancelledError:
            with suppress(BackendError):
                self._send(calls_of(Session)["cancel"], id)
            raise
        if reply is None:
            raise self._failed()
        if reply.error is not None:
            raise BackendError(reply.error[:MAX_TEXT] or "The agent gave no reason.")
        try:
            return vetted(call.unpack_result(reply.result))
        except ValueError as error:
            self.hang_up(self._bad_reply(error))
            raise self._failed() from None

    def _send(
        self, call: RemoteCall, *arguments: Any
    ) -> tuple[int, "asyncio.Future[CallReply | None]"]:
        if self.failure:
            raise self._failed()
        with contained(f"{call.name} cannot be sent"):
            id, packed = next(self._ids), call.pack_arguments(arguments)
        self._requests.write(line_of(CallRequest(id=id, call=call.name, arguments=packed)))
        if self._requests.transport.get_write_buffer_size() > 4 * MAX_LINE:
            self.hang_up(failures.lost(self.host, "takes no more requests"))
            raise self._failed()
        waiting = self._waiting[id] = asyncio.get_running_loop().create_future()
        return id, waiting

    async def _read_greeting(self) -> bool:
        with suppress(ValueError):
            while len(self.chatter) < MAX_CHATTER and (line := await self._replies.readline()):
                before, greeting, edition = line.partition(GREETING)
                self.chatter += before.decode(errors="replace")
                if greeting:
                    self.edition = Edition.model_validate_json(edition)
                    return True
        return False

    async def _why_no_agent(self) -> SshError:
        said = self._said.decode(errors="replace").replace("\r", "")
        failure = failures.not_connected(self.host, self._process.returncode, said or self.chatter)
        if failure.topic == "not-installed" and (program := await find_stablehand(self.host)):
            return failures.not_on_path(self.host, program)
        return failure

    async def _read_replies(self) -> None:
        try:
            while (line := await self._next_line()).endswith(b"\n"):
                reply = CallReply.model_validate_json(line)
                if (waiting := self._waiting.pop(reply.id, None)) is None:
                    raise ValueError("it answers no request")
                if not waiting.done():
                    waiting.set_result(reply)
            self.hang_up(failures.lost(self.host, "ended"))
        except TimeoutError:
            self.hang_up(failures.lost(self.host, f"was silent for {protocol.SILENCE:.0f} s"))
        except ValueError as error:
            self.hang_up(self._bad_reply(error))

    async def _next_line(self) -> bytes:
        async with asyncio.timeout(protocol.SILENCE):
            try:
                return await self._replies.readline()
            except ValueError:
                raise ValueError(f"it is over {MAX_LINE // 2**20} MiB long") from None

    async def _read_errors(self) -> None:
        """Read standard error.

        After the greeting it is the agent's log, which is copied to ours slowly enough not to flood
        it.
        """
        while chunk := await self._errors.read(KEPT_ERRORS):
            self._said = (self._said + chunk)[-KEPT_ERRORS:]
            if self._greeted:
                for line in chunk.decode(errors="replace").splitlines()[:20]:
                    log.info("%s: %s", self.host.ssh, line)
                await asyncio.sleep(1)

    async def _keep_pinging(self) -> None:
        while not self.failure:
            await asyncio.sleep(protocol.HEARTBEAT)
            with suppress(BackendError):
                await self._ping()

    async def _ping(self) -> None:
        sent = time.time()
        theirs = await self.stub(Session).ping()
        # The offset is kept while it fits, so that a time which the agent reports twice converts to
        # the same time.
        if not sent - 1 <= theirs - self.clock_ahead <= time.time() + 1:
            self.clock_ahead = theirs - (sent + time.time()) / 2

    def _bad_reply(self, error: ValueError) -> SshError:
        if self.is_another_edition:
            return failures.other_version(self.host, self.edition)
        what = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        return failures.bad_reply(self.host, what)

    def _failed(self) -> SshError:
        assert self.failure
        return self.failure.again()
