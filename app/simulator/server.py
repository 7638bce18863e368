"""The simulator's parts, put together and served on loopback."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from email.utils import formatdate
from typing import Any, Self

from aiohttp import web

from app.simulator.auth import Auth
from app.simulator.broker import Broker
from app.simulator.browser import Browser
from app.simulator.faults import Faults
from app.simulator.limits import RateLimits
from app.simulator.model import JobSpec, SimJob, SimRepo
from app.simulator.releases import Releases
from app.simulator.rest.gateway import Gateway
from app.simulator.runners import Runners
from app.simulator.runs import Runs
from app.simulator.traffic import Traffic
from app.simulator.world import World


class Simulator(World):
    def __init__(
        self,
        clock: Callable[[], float] = time.time,
        seed: int = 0,
        *,
        allow_loopback_webhooks: bool = False,
    ) -> None:
        super().__init__(clock, seed)
        self.allow_loopback_webhooks = allow_loopback_webhooks
        self.auth = Auth(self)
        self.limits = RateLimits(self)
        self.faults = Faults(seed)
        self.traffic = Traffic()
        self.runs = Runs(self)
        self.runners = Runners(self)
        self.releases = Releases(self)
        self.broker = Broker(self)
        self.browser = Browser(self)
        self._exits = AsyncExitStack()

    @property
    def web_url(self) -> str:
        return self.shapes.web

    @property
    def api_url(self) -> str:
        return self.shapes.api

    def queue(self, repo: SimRepo, labels: Sequence[str] = ("self-hosted",), **spec: Any) -> SimJob:
        """A run of one job. `spec` holds any other field of a `JobSpec`."""
        return self.runs.create(repo, JobSpec(labels=labels, **spec)).jobs[0]

    def tick(self) -> None:
        """Do what has come due on the clock."""
        self.timers.tick()

    def http_date(self) -> str:
        return formatdate(self.now(), usegmt=True)

    async def __aenter__(self) -> Self:
        app = web.Application()
        for part in (Gateway(self), self.releases, self.broker, self.browser):
            app.add_routes(part.routes())
        server = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await server.setup()
        await web.TCPSite(server, "127.0.0.1", 0, backlog=1024).start()
        self.shapes.web = f"http://127.0.0.1:{server.addresses[0][1]}"
        self._exits.push_async_callback(self.webhooks.close)
        self._exits.push_async_callback(server.cleanup)
        await self._exits.enter_async_context(self.broker.serving())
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
