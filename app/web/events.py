"""Sends server-sent events, at most one a second and without data, that make pages refresh."""

import asyncio
import contextlib

from aiohttp import web

from app.clock import Clock

MIN_INTERVAL = 1.0
# An event this often keeps the ages on a page current, and stops proxies from closing the stream.
MAX_INTERVAL = 10.0

routes = web.RouteTableDef()


class Streams:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._wakes: set[asyncio.Event] = set()
        self._closing = asyncio.Event()

    def notify(self) -> None:
        for wake in self._wakes:
            wake.set()

    async def close(self, _app: web.Application) -> None:
        self._closing.set()
        self.notify()

    async def feed(self, response: web.StreamResponse) -> None:
        wake = asyncio.Event()
        self._wakes.add(wake)
        try:
            while not self._closing.is_set():
                await response.write(b"retry: 2000\ndata: changed\n\n")
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(MIN_INTERVAL):
                        await self._closing.wait()
                await self._clock.wait(wake, MAX_INTERVAL - MIN_INTERVAL)
        finally:
            self._wakes.discard(wake)


STREAMS = web.AppKey("streams", Streams)


@routes.get("/events", allow_head=False)
async def events(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-store, no-transform",
            "X-Accel-Buffering": "no",
        }
    )
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await request.app[STREAMS].feed(response)
    return response
