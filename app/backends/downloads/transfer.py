"""Answers one request of a job: checks it with the origin, and sends the bytes from disk."""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import BinaryIO, NamedTuple

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from app.backends.downloads.accounts import JobAccount
from app.backends.downloads.draft import Draft
from app.backends.downloads.ranges import FileVersion, range_header, start_of, version_in

# These headers describe one reply or one connection. The origin's other headers describe the file.
_OF_ONE_REPLY = {
    *("connection", "keep-alive", "transfer-encoding", "set-cookie"),
    *("content-length", "content-range", "content-md5", "content-digest"),
}
_LARGEST_PIECE = 64 * 2**20  # A job's account is charged after each piece of this size.


class OriginFailed(Exception):
    """The origin did not send the bytes that it had named."""


class Permission(NamedTuple):
    """The origin has accepted a job's URL, and named the bytes that are behind it."""

    version: FileVersion
    headers: CIMultiDict[str]
    has_ranges: bool


class OriginRequest(NamedTuple):
    """A job's own URL and headers, with which everything is asked for on that job's behalf."""

    session: aiohttp.ClientSession
    url: URL
    headers: Mapping[str, str]

    async def check(self) -> Permission | None:
        """Ask for one byte, since a URL that is signed for GET may refuse HEAD."""
        async with await self._get(range(1)) as reply:
            if not (version := version_in(reply.status, reply.headers)):
                return None
            if reply.status == 206:
                await reply.content.read(1)  # The connection can then be used again.
            of_file = (
                each for each in reply.headers.items() if each[0].lower() not in _OF_ONE_REPLY
            )
            return Permission(version, CIMultiDict(of_file), has_ranges=reply.status == 206)

    async def fill(
        self, draft: Draft, gap: range, version: FileVersion, account: JobAccount
    ) -> None:
        async with await self._get(gap, {hdrs.IF_MATCH: version.etag}) as reply:
            is_same = version_in(reply.status, reply.headers) == version
            if not is_same or start_of(reply.status, reply.headers) != gap.start:
                raise OriginFailed
            offset = gap.start
            while offset < gap.stop:
                if not (data := (await reply.content.readany())[: gap.stop - offset]):
                    raise OriginFailed
                account.fetched += len(data)
                draft.write(offset, data)
                offset += len(data)

    async def _get(self, part: range, more: Mapping[str, str] = {}) -> aiohttp.ClientResponse:
        headers = {**self.headers, **more, hdrs.RANGE: range_header(part)}
        headers[hdrs.ACCEPT_ENCODING] = "identity"
        return await self.session.get(self.url, headers=headers, allow_redirects=False)


class Filler:
    """Fetches what one request lacks of a draft. The fetch runs ahead of a slow reader."""

    def __init__(
        self, origin: OriginRequest, draft: Draft, version: FileVersion, account: JobAccount
    ) -> None:
        self._origin, self.draft, self._version, self._account = origin, draft, version, account
        self._fetch: asyncio.Task[None] | None = None

    def begin(self, part: range) -> None:
        """Fetch the start of `part`, unless it is on disk or somebody is fetching it."""
        if (self._fetch is None or self._fetch.done()) and (gap := self.draft.gap_at(part)):
            claim = ExitStack()
            claim.enter_context(self.draft.claiming(gap))
            fill = self._origin.fill(self.draft, gap, self._version, self._account)
            self._fetch = asyncio.create_task(fill, name="fetch a download")
            self._fetch.add_done_callback(lambda _: claim.close())

    async def ready(self, part: range) -> int:
        """Wait until the start of `part` is on disk, and return how many of its bytes are."""
        while not (count := self.draft.ready(part)):
            if self._fetch and self.draft.gap_at(part):
                await self._fetch  # This raises if our own fetch is what left the gap.
            self.begin(part)
            if not self.draft.ready(part):
                await self.draft.change_at(part.start)
        return count

    async def aclose(self) -> None:
        if self._fetch:
            self._fetch.cancel()
            await asyncio.gather(self._fetch, return_exceptions=True)


def reply_for(permission: Permission, part: range, is_ranged: bool) -> web.StreamResponse:
    reply = web.StreamResponse(status=206 if is_ranged else 200, headers=permission.headers)
    reply.content_length = len(part)
    if is_ranged:
        size = permission.version.size
        reply.headers[hdrs.CONTENT_RANGE] = f"bytes {part.start}-{part.stop - 1}/{size}"
    reply.force_close()
    return reply


async def send(
    request: web.BaseRequest,
    file: BinaryIO,
    part: range,
    filler: Filler | None,
    account: JobAccount,
) -> None:
    """Send a part of a file. After any failure the preload gets the rest from the origin."""
    loop, transport = asyncio.get_running_loop(), request.transport
    with suppress(OriginFailed, aiohttp.ClientError, OSError, RuntimeError):
        while part and transport and not account.is_spent:
            count = min(_LARGEST_PIECE, await filler.ready(part) if filler else len(part))
            if await loop.sendfile(transport, file, part.start, count) < count:
                return
            account.note_served(count)
            part = part[count:]
