"""The demand side alone, against the simulator, on a virtual clock."""

import asyncio
import json
import math
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from unittest.mock import patch

import aiohttp
import pytest
import tomlkit
from aiohttp import web

from app.demand import Demand
from app.github import transport
from app.github.client import GitHub
from app.model.job import Status
from app.settings.live import LiveSettings
from app.simulator import Simulator
from app.store.database import Database
from poller import context
from poller.poller import Poller
from tests.support.clock import VirtualClock
from webhooks.body import signature
from webhooks.receiver import Receiver

BUILD = ("self-hosted", "build")


class Feeds:
    """Webhooks are held until `deliver`, so one that a test never delivers is lost."""

    def __init__(self, folder, clock, sim):
        self.folder, self.clock, self.sim = folder, clock, sim
        sim.create_app()
        self.repo = sim.add_repo("acme/web")
        self.installation = sim.install("acme")
        sim.webhooks.hold = True
        (folder / "app.pem").write_text(sim.app.pem)
        (folder / "secret").write_text(sim.app.webhook_secret)
        self.config = {
            "state_dir": "state",
            "github": {
                "url": sim.web_url,
                "app_id": sim.app.id,
                "private_key_file": "app.pem",
                "webhook_secret_file": "secret",
            },
            "history": {"backfill": "0"},
            "hosts": {"local": {"backend": "process", "root": "runners", "trust_jobs": True}},
            "pools": {"build": {"labels": ["build"]}},
        }
        self._parts = AsyncExitStack()
        self._poller = None

    async def start(self, *, poller=True, **config):
        self.config |= config
        (self.folder / "state").mkdir(exist_ok=True)
        self.settings = LiveSettings(self._write_config(), {})
        enter = self._parts.enter_async_context
        self.database = await enter(
            Database.open(self.folder / "state" / "stablehand.db", self.clock)
        )
        self.demand = await Demand.open(self.database, self.clock)
        self.github = await enter(GitHub(self.settings, self.clock))
        self.http = await enter(aiohttp.ClientSession())
        await self._listen()
        if poller:
            feed = Poller(self.github, self.demand, self.settings, self.clock)
            self._poller = asyncio.create_task(feed.run())
        await self.clock.settle()
        return self

    async def stop(self):
        """Raises whatever ended the poller, if it has ended."""
        poller, self._poller = self._poller, None
        try:
            if poller:
                poller.cancel()
                with suppress(asyncio.CancelledError):
                    await poller
        finally:
            await self._parts.aclose()

    async def reconfigure(self, **config):
        self.config |= config
        self._write_config()
        self.settings.reload()
        await self.clock.settle()

    async def deliver(self, *deliveries):
        """Send these, or else all that are held, and let the feeds react."""
        for delivery in deliveries or self.sim.webhooks.take():
            assert await self.sim.webhooks.deliver(delivery) == 200
        await self.clock.settle()

    async def post(self, event, payload, **headers):
        """Send a correctly signed delivery, and return the status. A header of None is left out."""
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        headers = self.headers(event, body) | {k.replace("_", "-"): v for k, v in headers.items()}
        given = {name: value for name, value in headers.items() if value is not None}
        async with self.http.post(self.url, data=body, headers=given) as reply:
            return reply.status

    def headers(self, event, body):
        return {
            "content-type": "application/json",
            "x-github-event": event,
            "x-github-delivery": "1",
            "x-hub-signature-256": signature(self.sim.app.webhook_secret.encode(), body),
        }

    def held(self, event="workflow_job"):
        """Take the held deliveries of one event, and lose the others."""
        return [delivery for delivery in self.sim.webhooks.take() if delivery.event == event]

    def queue(self, repo=None, labels=BUILD, **spec):
        return self.sim.queue(repo or self.repo, labels, duration=None, **spec)

    @property
    def queued(self):
        return {job.id for job in self.demand.work.jobs.values() if job.status is Status.QUEUED}

    async def outcome(self, job):
        stored = await self.demand.work.job(job.id)
        return stored and (stored.conclusion or stored.status)

    def requests(self, part=""):
        """The logged requests whose path holds `part`."""
        return [exchange for exchange in self.sim.traffic.log if part in exchange.path]

    def _write_config(self):
        path = self.folder / "stablehand.toml"
        path.write_text(tomlkit.dumps(self.config))
        return path

    async def _listen(self):
        app = web.Application()
        app.router.add_post("/webhook", Receiver(self.demand, self.settings, self.clock).handle)
        server = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await server.setup()
        self._parts.push_async_callback(server.cleanup)
        await web.TCPSite(server, "127.0.0.1", 0).start()
        self.port = server.addresses[0][1]
        self.url = self.sim.app.webhook_url = f"http://127.0.0.1:{self.port}/webhook"


@asynccontextmanager
async def open_feeds(folder, hints=False):
    """Without `hints`, the sweep has to find everything alone."""
    clock = VirtualClock()
    async with Simulator(clock.now, sleep=clock.sleep) as sim:
        feeds = Feeds(folder, clock, sim)

        def stopwatch():
            """Replies take no time unless the simulator is told to make them."""
            return clock.monotonic() if sim.limits.reply_time else 0

        try:
            with (
                patch.object(transport, "perf_counter", stopwatch),
                patch.object(
                    context, "HINT_INTERVAL", context.HINT_INTERVAL if hints else math.inf
                ),
            ):
                yield feeds
        finally:
            await feeds.stop()


@pytest.fixture
async def stopped(tmp_path):
    """For a test that arranges GitHub before the start."""
    async with open_feeds(tmp_path) as feeds:
        yield feeds


@pytest.fixture
async def feeds(stopped):
    return await stopped.start()
