"""Sends and logs signed deliveries. They arrive once and in order unless a test says otherwise."""

import asyncio
import hmac
import itertools
import json
import random
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

import aiohttp

from app.simulator.model import Json, SimApp, SimInstallation, SimRepo
from app.simulator.shapes import SENDER, Shapes, identity
from app.simulator.timers import SimTimers

LOG_SIZE = 10_000
TIMEOUT = aiohttp.ClientTimeout(total=10)


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in {"localhost", "127.0.0.1", "::1"}


@dataclass(eq=False)
class SimDelivery:
    """One webhook event. `body` and `headers` follow the App's settings at the time of reading."""

    app: SimApp = field(repr=False)
    guid: str
    event: str
    payload: Json = field(repr=False)

    @property
    def action(self) -> str | None:
        return self.payload.get("action")

    @property
    def body(self) -> bytes:
        text = json.dumps(self.payload)
        return (text if self.app.content_type == "json" else urlencode({"payload": text})).encode()

    @property
    def headers(self) -> dict[str, str]:
        form = self.app.content_type != "json"
        headers = {
            "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
            "User-Agent": "GitHub-Hookshot/simulated",
            "X-GitHub-Event": self.event,
            "X-GitHub-Delivery": self.guid,
            "X-GitHub-Hook-ID": str(self.app.id + 1),
            "X-GitHub-Hook-Installation-Target-ID": str(self.app.id),
            "X-GitHub-Hook-Installation-Target-Type": "integration",
        }
        if self.app.webhook_secret:
            key, body = self.app.webhook_secret.encode(), self.body
            headers["X-Hub-Signature"] = "sha1=" + hmac.digest(key, body, "sha1").hex()
            headers["X-Hub-Signature-256"] = "sha256=" + hmac.digest(key, body, "sha256").hex()
        return headers


@dataclass(frozen=True)
class Attempt:
    id: int
    delivery: SimDelivery
    at: float
    status_code: int  # 0 means that no connection was made.
    redelivery: bool

    @property
    def ok(self) -> bool:
        return 200 <= self.status_code < 400


class WebhookSender:
    def __init__(self, timers: SimTimers, shapes: Shapes, seed: int) -> None:
        self.app: SimApp | None = None  # Deliveries go to this App's webhook.
        self.loss = 0.0  # This share of the deliveries fails on the way, and is logged as failed.
        self.unsent = 0.0  # This share is never sent, and leaves no trace.
        self.repeat = 0.0  # This share arrives twice.
        # Each delivery waits for a time in this range, which reorders them.
        self.delay = (0.0, 0.0)
        self.parallel = 1  # This many deliveries can be in flight at once.
        # If this is set, deliveries are kept for take(), even if the App has no webhook URL.
        self.hold = False
        self.log: deque[Attempt] = deque(maxlen=LOG_SIZE)
        self.observers: list[Callable[[SimDelivery], None]] = []
        self._timers = timers
        self._shapes = shapes
        self._random = random.Random(seed)
        self._ids = itertools.count(3_800_000_000_000_000_001, 2)
        self._held: list[SimDelivery] = []
        self._outbox: deque[tuple[SimDelivery, bool]] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._http: aiohttp.ClientSession | None = None

    def take(self) -> list[SimDelivery]:
        """Hand over the held deliveries, oldest first."""
        held, self._held = self._held, []
        return held

    async def deliver(self, delivery: SimDelivery, *, redelivery: bool = False) -> int:
        """Post one delivery now, log it, and return the receiver's status."""
        status = await self._post(delivery)
        self._record(delivery, status, redelivery)
        return status

    async def drain(self) -> None:
        """Wait until every delivery that is due has been answered."""
        self._timers.tick()
        while self._senders:
            await asyncio.wait(self._senders)

    def send(self, delivery: SimDelivery, *, redelivery: bool = False) -> None:
        self._outbox.append((delivery, redelivery))
        if len(self._senders) < self.parallel:
            self._senders.add(asyncio.create_task(self._empty_outbox(), name="webhook sender"))

    def ping(self) -> None:
        if app := self._listening:
            self._emit(app, "ping", {"zen": "Mind the queue.", "hook_id": app.id + 1})

    def about_installation(
        self, installation: SimInstallation, event: str, action: str, /, **fields: Any
    ) -> None:
        if app := self._listening:
            shape = self._shapes.installation(installation, app)
            self._emit(app, event, {"action": action, "installation": shape, **fields})

    def about_repo(
        self, repo: SimRepo, event: str, action: str, fields: Callable[[], Json] = dict
    ) -> None:
        app, installation, shapes = self._listening, repo.owner.installation, self._shapes
        if not (app and installation and self._hears(app, installation, repo, event)):
            return
        payload = {"action": action, **fields(), "repository": shapes.repo(repo)}
        if repo.owner.type == "Organization":
            payload["organization"] = shapes.organization(repo.owner)
        self._emit(app, event, payload | {"installation": identity("I", installation.id)})

    async def close(self) -> None:
        self.hold = True
        self._outbox.clear()
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)
        if self._http:
            await self._http.close()

    @property
    def _listening(self) -> SimApp | None:
        return self.app if self.app and (self.hold or self.app.webhook_url is not None) else None

    def _hears(self, app: SimApp, installation: SimInstallation, repo: SimRepo, event: str) -> bool:
        return (
            installation.covers(repo)
            and installation.suspended_at is None
            and event in app.events
            and (event == "repository" or "actions" in installation.permissions)
        )

    def _emit(self, app: SimApp, event: str, payload: Json) -> None:
        guid = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        payload["sender"] = self._shapes.user(SENDER)
        delivery = SimDelivery(app, guid, event, payload)
        for observe in self.observers:
            observe(delivery)
        if self._random.random() < self.unsent:
            return
        if self._random.random() < self.loss:
            self._record(delivery, self._random.choice([0, 502, 504]), redelivery=False)
            return
        for _ in range(1 + (self._random.random() < self.repeat)):
            self._schedule(delivery)

    def _schedule(self, delivery: SimDelivery) -> None:
        if self.hold:
            self._held.append(delivery)
        elif delay := self._random.uniform(*self.delay):
            self._timers.after(delay, lambda: self.send(delivery))
        else:
            self.send(delivery)

    async def _empty_outbox(self) -> None:
        try:
            while self._outbox:
                delivery, redelivery = self._outbox.popleft()
                await self.deliver(delivery, redelivery=redelivery)
        finally:
            self._senders -= {asyncio.current_task()}

    async def _post(self, delivery: SimDelivery) -> int:
        url = delivery.app.webhook_url
        if url is None or not is_loopback(url):
            return 0
        self._http = self._http or aiohttp.ClientSession(timeout=TIMEOUT)
        try:
            async with self._http.post(
                url, data=delivery.body, headers=delivery.headers, allow_redirects=False
            ) as reply:
                await reply.read()
                return reply.status
        except TimeoutError:
            return 504
        except aiohttp.ClientError:
            return 0

    def _record(self, delivery: SimDelivery, status: int, redelivery: bool) -> None:
        self.log.append(Attempt(next(self._ids), delivery, self._timers.now(), status, redelivery))
