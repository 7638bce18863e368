"""Runs on the remote machine, and answers the daemon's calls on standard input and output.

The agent decides nothing, and runners carry on when it exits.
"""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs
from pydantic import ValidationError

from app.backends.base import contained
from app.backends.registry import open_backend
from app.backends.ssh import protocol
from app.backends.ssh.lock import EXIT_GRACE, AgentLock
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
from app.model.instance import LaunchSpec
from app.scaler.hosts.backend import Backend, BackendError, HostConfig
from app.tasks import background


async def serve(services: Mapping[type, object]) -> None:
    """Answer calls until the daemon goes. `services` maps further interfaces to their objects."""
    requests, replies = await _take_standard_streams()
    async with background() as tasks:
        agent = Agent(tasks, replies)
        for interface, service in {Session: agent, **services}.items():
            agent.offer(interface, service)
        replies.write(GREETING + line_of(Edition.ours()))
        replies.flush()
        with suppress(TimeoutError):
            while (line := await _next_line(requests)).endswith(b"\n"):
                agent.take(CallRequest.model_validate_json(line))
        signal.alarm(EXIT_GRACE)


class Agent(Session):
    def __init__(self, tasks: asyncio.TaskGroup, replies: BinaryIO) -> None:
        self._tasks = tasks
        self._replies = replies
        self._offered: dict[str, tuple[RemoteCall, Any]] = {}
        self._lock: AgentLock | None = None
        self._running: dict[int, asyncio.Task[None]] = {}

    async def ping(self) -> float:
        return time.time()

    async def cancel(self, id: int) -> None:
        if task := self._running.get(id):
            task.cancel()

    async def open(self, config: HostConfig) -> None:
        opened: asyncio.Future[Backend] = asyncio.get_running_loop().create_future()

        lock = self._lock = AgentLock(config.state_dir, config.name)

        async def hold() -> None:
            try:
                with contained("the agent cannot serve this host"):
                    await lock.acquire()
                    async with open_backend(config) as backend:
                        opened.set_result(backend)
                        await asyncio.Event().wait()
            except BackendError as error:
                if opened.done():
                    raise  # A task of the backend has died, so a new agent must take over.
                opened.set_exception(error)

        self._tasks.create_task(hold(), name=f"host {config.name}")
        self.offer(Backend, await opened)

    async def leave(self) -> None:
        if self._lock:
            self._lock.remove()

    def offer(self, interface: type, service: object) -> None:
        for method, call in calls_of(interface).items():
            self._offered[call.name] = call, getattr(service, method)

    def take(self, request: CallRequest) -> None:
        if self._lock:
            self._lock.renew()
        self._running[request.id] = self._tasks.create_task(self._answer(request))

    async def _answer(self, request: CallRequest) -> None:
        reply = CallReply(id=request.id, error="cancelled")
        try:
            with contained(f"the agent failed at {request.call}"):
                reply = CallReply(id=request.id, result=await self._run(request))
        except BackendError as error:
            reply.error = str(error)
        finally:
            del self._running[request.id]
            with suppress(BrokenPipeError):
                self._replies.write(line_of(reply))
                self._replies.flush()

    async def _run(self, request: CallRequest) -> Any:
        if request.call not in self._offered:
            raise BackendError(f"the agent lacks {request.call}; install the daemon's version")
        call, method = self._offered[request.call]
        try:
            arguments = call.unpack_arguments(request.arguments, {"base": Path.home()})
        # The error's own text would quote the values, which may be secret.
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ")
            raise BackendError(f"on that machine, `{first['loc'][-1]}`: {reason}") from None
        return call.pack_result(await method(*map(_settled, arguments)))


def _settled(argument: Any) -> Any:
    """Fill in the paths in an argument that only this machine knows."""
    match argument:
        # Launch records stay on this machine, in a folder for each installation.
        case HostConfig():
            state = platformdirs.user_state_path("stablehand-agent")
            return replace(argument, state_dir=state / argument.install_id, secrets=(state,))
        case LaunchSpec(env={"STABLEHAND_ADMISSION_DIR": written}):
            folder = str(Path.home() / Path(written).expanduser())
            return replace(argument, env={**argument.env, "STABLEHAND_ADMISSION_DIR": folder})
    return argument


async def _next_line(requests: asyncio.StreamReader) -> bytes:
    # The alarm ends even an agent that is stuck, so that the next agent can take over.
    signal.alarm(round(protocol.SILENCE) + EXIT_GRACE)
    async with asyncio.timeout(protocol.SILENCE):
        return await requests.readline()


async def _take_standard_streams() -> tuple[asyncio.StreamReader, BinaryIO]:
    """Move the protocol off standard input and output.

    Otherwise a child process could read a request, print into a reply, or keep the session open.
    """
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests = asyncio.StreamReader(MAX_LINE)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(requests), incoming
    )
    return requests, outgoing
