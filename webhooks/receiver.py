"""Serves `POST /webhook`. The signature is checked first, and a 2xx means the event is on disk."""

from aiohttp import web

from app.clock import Clock
from app.demand import Demand
from app.settings.live import LiveSettings
from app.store.errors import StoreError
from webhooks.body import BodyReader, json_of
from webhooks.events import BrokenJson, Events
from webhooks.recording import Spool


class Receiver:
    def __init__(self, demand: Demand, settings: LiveSettings, clock: Clock) -> None:
        self._health = demand.feeds.health
        self._settings = settings
        self._clock = clock
        self._bodies = BodyReader()
        self._events = Events(demand, clock)
        self._spool = Spool(settings.current.state_dir)
        self._secret = settings.credentials.webhook_secret
        settings.changed.connect(self._follow_secret)

    async def handle(self, request: web.Request) -> web.Response:
        try:
            usable = await self._receive(request)
        except web.HTTPException as refusal:
            self._health.refused_deliveries += 1
            if refusal.status == 401 and self._secret and "X-GitHub-Delivery" in request.headers:
                self._health.wrong_signatures += 1
                self._health.wrong_signatures_in_a_row += 1
                self._health.wrong_signature_at = self._clock.now()
            return web.Response(status=refusal.status, text=refusal.text)
        except StoreError:
            return web.Response(status=503, text="The delivery could not be stored.")
        self._health.last_delivery_at = self._clock.now()
        self._health.deliveries += 1
        self._health.unusable_deliveries += not usable
        return web.Response(text="Stored." if usable else "Ignored.")

    def _follow_secret(self) -> None:
        if self._secret != self._settings.credentials.webhook_secret:
            self._secret = self._settings.credentials.webhook_secret
            self._health.wrong_signatures_in_a_row = 0

    async def _receive(self, request: web.Request) -> bool:
        body = await self._bodies.verified(request, self._settings.credentials.webhook_secret)
        self._health.wrong_signatures_in_a_row = 0
        kind = request.headers.get("X-GitHub-Event", "")
        if (
            not kind.isascii()
            or not kind.isidentifier()
            or "X-GitHub-Delivery" not in request.headers
        ):
            raise web.HTTPBadRequest(
                text="X-GitHub-Event or X-GitHub-Delivery is missing or invalid."
            )
        try:
            usable = await self._events.store(kind, json_of(request, body))
        except BrokenJson:
            raise web.HTTPBadRequest(text="The payload is not JSON.") from None
        await self._spool.offer(kind, request.headers, body)
        return usable
