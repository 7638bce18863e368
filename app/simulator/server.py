"""Serves the simulator on loopback."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Self

from aiohttp import web

from app.simulator.github import SimGitHub
from app.simulator.rest.gateway import Gateway


class Simulator(SimGitHub):
    async def __aenter__(self) -> Self:
        self._exits = AsyncExitStack()
        app = web.Application()
        parts = Gateway(self), self.releases, self.broker, self.browser, self.caches, self.actions
        for part in parts:
            app.add_routes(part.routes())
        server = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await server.setup()
        await web.TCPSite(server, "127.0.0.1", 0, backlog=1024).start()
        self.shapes.web = f"http://127.0.0.1:{server.addresses[0][1]}"
        self._exits.push_async_callback(self.webhooks.close)
        self._exits.push_async_callback(server.cleanup)
        await self._exits.enter_async_context(self.broker.serving())
        await self._exits.enter_async_context(self.blobs)
        ticker = asyncio.create_task(self.timers.keep_ticking(), name="simulator timers")
        self._exits.push_async_callback(_stop, ticker)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.faults.clear()
        await self._exits.aclose()


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
