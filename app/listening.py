"""Opens the daemon's ports. They are bound before anything else starts, and served last."""

import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from app.settings import SettingsError
from app.settings.fields import Address

# This is just over a reverse proxy's usual minute, so that the proxy closes an idle connection
# first.
IDLE_TIMEOUT = 65.0


def bind(setting: str, address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise SettingsError(f"{setting}: cannot listen on {address}: {reason}") from None


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if listener.family == socket.AF_INET6 else "127.0.0.1"
    return f"http://{Address(host, port)}"


def webhook_only(receive: Handler) -> web.Application:
    app = web.Application()
    app.router.add_post("/webhook", receive)
    return app


@asynccontextmanager
async def serving(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    # There is no access log, because URLs hold sign-in codes.
    server = web.AppRunner(
        app,
        access_log=None,
        keepalive_timeout=IDLE_TIMEOUT,
        shutdown_timeout=2,
        auto_decompress=False,
    )
    await server.setup()
    try:
        await web.SockSite(server, listener, backlog=1024).start()
        yield
    finally:
        await server.cleanup()
