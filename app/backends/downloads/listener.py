"""Accepts connections on the cache's socket, which any job on the machine can reach."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from aiohttp import web

MOST_STRANGERS = 256  # This many connections that have shown no token are kept, the newest ones.
_A_MOMENT = 0.05
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)


class SocketServer(web.Server):
    """Strangers cannot use up the daemon's file descriptors, or keep a runner from connecting."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        # A job decides what a request holds, and a URL holds a signature, so nothing is logged.
        super().__init__(
            handle, handler_cancellation=True, lingering_time=0, access_log=None, logger=_SILENT
        )
        self._strangers: dict[Any, asyncio.Transport] = {}

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._strangers[handler] = transport
        if len(self._strangers) > MOST_STRANGERS:
            self._strangers.pop(next(iter(self._strangers))).abort()

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._strangers.pop(handler, None)

    async def hang_up(self) -> None:
        """End every download at once. Each job then gets the rest from the origin."""
        for handler in self.connections:
            handler.force_close()
        await self.shutdown(timeout=_A_MOMENT)

    def recognize(self, request: web.BaseRequest) -> None:
        """Let a runner's account answer for a connection, which is closed after its one request."""
        self._strangers.pop(request.protocol, None)


def bind(path: Path) -> socket.socket:
    """Return a socket at `path` that every user can connect to."""
    path.unlink(missing_ok=True)
    listening, folder = socket.socket(socket.AF_UNIX), os.open(path.parent, os.O_RDONLY)
    try:
        # A socket's address holds only about 100 bytes, so Linux is given a short alias.
        is_linux = sys.platform == "linux"
        listening.bind(f"/proc/self/fd/{folder}/{path.name}" if is_linux else str(path))
        path.chmod(0o666)
    except OSError:
        listening.close()
        raise
    finally:
        os.close(folder)
    return listening
