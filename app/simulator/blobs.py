"""A blob store like the ones that hold GitHub's caches and release assets, on its own port.

    async with BlobStore() as store:                # or `sim.blobs`
        blob = store.put("/actions-cache/1", b"...")   # or a Path; `public=True` needs no signature
        url = store.sign(blob.path)                 # each call gives a new URL
        ...                                         # list `store.host` in `downloads.hosts`

To change what it does: put (again), delete, revoke, redirect, cut_after, pause_after and resume,
and the attributes that `__init__` describes. To see what it did: sent_bytes and log.
"""

import asyncio
import hmac
import io
import itertools
import math
import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Self
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from aiohttp import web

CHUNK = 256 * 1024
# A link may catch up on this many seconds, so that late timers do not make it slower than asked.
LINK_SLACK = 0.02


@dataclass(frozen=True)
class Blob:
    path: str
    content: bytes | Path = field(repr=False)
    size: int
    etag: str
    public: bool

    def open(self) -> BinaryIO:
        content = self.content
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


@dataclass
class BlobRequest:
    method: str
    path: str
    headers: Mapping[str, str] = field(repr=False)
    status: int = 0
    sent_bytes: int = 0


class BlobStore:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.url = ""  # Signed URLs start with this.
        self.bits_per_second: float | None = None  # All replies share one link of this speed.
        self.latency = 0.0  # Each reply begins after this many seconds.
        self.refuses_head = False
        self.ignores_ranges = False
        self.etags = "strong"  # The other kinds are "weak" and "none".
        self.sent_bytes = 0
        self.log: list[BlobRequest] = []
        self.blobs: dict[str, Blob] = {}
        self._clock = clock
        self._key = secrets.token_bytes(32)
        self._serials = itertools.count(1)
        self._revoked: set[str] = set()
        self._redirects: dict[str, str] = {}
        self._cut_at = self._pause_at = math.inf
        self._resumed = asyncio.Event()
        self._link_is_free_at = 0.0

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.add_routes(self.routes())
        self._server = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._server.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._server.cleanup()

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    def put(self, path: str, content: bytes | Path, *, public: bool = False) -> Blob:
        """Store or replace a blob. It gets a new ETag, even if its bytes are the same."""
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        etag = f'"0x{secrets.token_hex(8).upper()}"'
        self.blobs[path] = Blob(path, content, size, etag, public)
        return self.blobs[path]

    def delete(self, path: str) -> None:
        del self.blobs[path]

    def redirect(self, path: str, location: str) -> None:
        self._redirects[path] = location

    def sign(self, path: str, lifetime: float = 600) -> str:
        expiry = datetime.fromtimestamp(self._clock() + lifetime, UTC)
        query = {"se": expiry.strftime("%Y-%m-%dT%H:%M:%SZ"), "sp": "r", "sv": "2025-01-05"}
        serial = str(next(self._serials))
        query["sig"] = self._signature(path, query["se"], serial)
        return f"{self.url}{quote(path)}?{urlencode(query)}"

    def revoke(self, signed_url: str) -> None:
        self._revoked.update(parse_qs(urlsplit(signed_url).query)["sig"])

    def cut_after(self, count: int) -> None:
        """Break one connection, when `count` more bytes have been sent."""
        self._cut_at = self.sent_bytes + count

    def pause_after(self, count: int) -> None:
        """Hold back all bodies once `count` more bytes have been sent, until `resume`."""
        self._pause_at = self.sent_bytes + count
        self._resumed.clear()

    @property
    def paused(self) -> bool:
        return self.sent_bytes >= self._pause_at

    def resume(self) -> None:
        self._pause_at = math.inf
        self._resumed.set()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/{path:.*}", self._answer)]

    def _signature(self, path: str, expiry: str, serial: str) -> str:
        digest = hmac.new(self._key, f"{path}\n{expiry}\n{serial}".encode(), "sha256")
        return f"{serial}.{digest.hexdigest()}"

    def _is_signed(self, request: web.Request) -> bool:
        given, expiry = request.query.get("sig", ""), request.query.get("se", "")
        expected = self._signature(request.path, expiry, given.partition(".")[0])
        if given != expected or given in self._revoked:
            return False
        return self._clock() < datetime.fromisoformat(expiry).timestamp()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        self.log.append(entry := BlobRequest(request.method, request.path, request.headers))
        if self.latency:
            await asyncio.sleep(self.latency)
        try:
            blob = self._admit(request)
            response, span = self._describe(request, blob)
        except web.HTTPException as refusal:
            entry.status = refusal.status
            raise
        entry.status = response.status
        with blob.open() as file, suppress(ConnectionError):
            await response.prepare(request)
            if request.method == "GET" and not await self._send(response, file, span, entry):
                response.force_close()
        return response

    def _admit(self, request: web.Request) -> Blob:
        if location := self._redirects.get(request.path):
            raise web.HTTPFound(location)
        blob = self.blobs.get(request.path)
        if not (blob and blob.public) and not self._is_signed(request):
            raise web.HTTPForbidden(text="AuthenticationFailed")
        if request.method == "HEAD" and self.refuses_head:
            raise web.HTTPForbidden(text="SignatureDoesNotMatch")
        if not blob:
            raise web.HTTPNotFound(text="BlobNotFound")
        # A weak ETag never satisfies If-Match.
        matching = {"*", blob.etag} if self.etags == "strong" else {"*"}
        if request.headers.get("If-Match", "*") not in matching:
            raise web.HTTPPreconditionFailed(text="ConditionNotMet")
        return blob

    def _describe(self, request: web.Request, blob: Blob) -> tuple[web.StreamResponse, range]:
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        if self.etags != "none":
            response.headers["ETag"] = blob.etag if self.etags == "strong" else f"W/{blob.etag}"
        span = range(blob.size)
        if not self.ignores_ranges:
            response.headers["Accept-Ranges"] = "bytes"
            asked = request.headers.get("x-ms-range") or request.headers.get("Range")
            if asked and request.method == "GET":
                span = _span(asked, blob.size)
                response.set_status(206)
                response.headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{blob.size}"
        response.content_length = len(span)
        return response, span

    async def _send(
        self, response: web.StreamResponse, file: BinaryIO, span: range, entry: BlobRequest
    ) -> bool:
        """Send part of a file, and return whether all of that part was sent."""
        file.seek(span.start)
        while left := len(span) - entry.sent_bytes:
            await self._cross_link(min(left, CHUNK))
            while self.paused:
                await self._resumed.wait()
            if self.sent_bytes >= self._cut_at:
                self._cut_at = math.inf
                return False
            allowed = min(self._cut_at, self._pause_at) - self.sent_bytes
            if not (chunk := file.read(int(min(left, CHUNK, allowed)))):
                return False
            self.sent_bytes += len(chunk)
            entry.sent_bytes += len(chunk)
            await response.write(chunk)
        return True

    async def _cross_link(self, count: int) -> None:
        now = asyncio.get_running_loop().time()
        if self.bits_per_second:
            begins = max(self._link_is_free_at, now - LINK_SLACK)
            self._link_is_free_at = begins + count * 8 / self.bits_per_second
        await asyncio.sleep(self._link_is_free_at - now if self.bits_per_second else 0)


def _span(header: str, size: int) -> range:
    """Return the bytes that a Range header asks for. Like Azure, this accepts only one range."""
    asked = re.fullmatch(r"bytes=(\d+)-(\d*)", header)
    span = range(int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else range(0)
    if not span:
        raise web.HTTPRequestRangeNotSatisfiable(headers={"Content-Range": f"bytes */{size}"})
    return span
