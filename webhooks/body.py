"""Reads a delivery's body, which may come from anyone until its signature has been checked."""

import asyncio
import hmac
import re
from contextlib import nullcontext
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.http import HttpProcessingError

from app.github.parsing import TooLarge, check_size

FORM = "application/x-www-form-urlencoded"
MAX_BODY = 25 * 2**20  # GitHub sends nothing larger.
_LARGEST_FORM = 2 * 2**20  # Decoding a form can take 70 times its size in memory.
_MOST_VALUES = 200_000  # This is enough for an installation on 30,000 repos.
READ_TIMEOUT = 30.0  # No GitHub server waits longer than this for our answer.
# Unverified bodies share this much memory. Large bodies cannot use all of it, so ordinary
# deliveries still get in.
_ROOM, _ROOM_FOR_LARGE, _LARGE = 64 * 2**20, 2 * MAX_BODY, 128 * 2**10
_SIGNATURE = re.compile(r"sha256=[0-9a-f]{64}")


def signature(secret: bytes, body: bytes) -> str:
    return f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"


class BodyReader:
    def __init__(self) -> None:
        self._held = 0

    async def verified(self, request: web.Request, secret: bytes | None) -> bytes:
        """Return the body if it is correctly signed, and otherwise raise the reply to send."""
        if (request.content_length or 0) > MAX_BODY:
            raise _too_large()
        claimed = request.headers.get("X-Hub-Signature-256", "")
        if secret is None or not _SIGNATURE.fullmatch(claimed):
            raise _unsigned()
        digest = hmac.new(secret, digestmod="sha256")
        try:
            # Most bodies have arrived whole by now, and a timer costs more than reading them.
            async with nullcontext() if request.content.is_eof() else asyncio.timeout(READ_TIMEOUT):
                chunks = await self._read(request, digest)
        except TimeoutError:
            raise web.HTTPRequestTimeout(text="The body did not arrive in time.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise web.HTTPBadRequest(text="The body is broken.") from None
        if not hmac.compare_digest(claimed, f"sha256={digest.hexdigest()}"):
            raise _unsigned()
        return b"".join(chunks)

    async def _read(self, request: web.Request, digest: hmac.HMAC) -> list[bytes]:
        chunks, size = [], 0
        try:
            while chunk := await request.content.readany():
                size += len(chunk)
                self._held += len(chunk)
                if size > MAX_BODY:
                    raise _too_large()
                if self._held > (_ROOM_FOR_LARGE if size > _LARGE else _ROOM):
                    raise web.HTTPServiceUnavailable(text="Too many deliveries are arriving.")
                digest.update(chunk)
                chunks.append(chunk)
        finally:
            self._held -= size
        return chunks


def json_of(request: web.Request, body: bytes) -> bytes:
    """Return the JSON that a verified delivery carries, in either of GitHub's encodings."""
    known_type = request.content_type in ("application/json", FORM)
    if not known_type or (request.charset or "utf-8").lower() not in ("utf-8", "utf8"):
        raise web.HTTPUnsupportedMediaType(text="Send JSON or a form, in UTF-8.")
    payload = _from_form(body) if request.content_type == FORM else body
    try:
        check_size(payload, _MOST_VALUES)
    except TooLarge as error:
        raise _too_large(f"The payload has {error}.") from None
    return payload


def _from_form(body: bytes) -> bytes:
    if len(body) > _LARGEST_FORM:
        raise _too_large("The form is over 2 MB. Have GitHub send JSON.")
    try:
        return parse_qs(body.decode(), max_num_fields=10)["payload"][0].encode()
    except (KeyError, ValueError):
        raise web.HTTPBadRequest(text="The form has no readable `payload` field.") from None


def _unsigned() -> web.HTTPException:
    return web.HTTPUnauthorized(text="The signature is missing or wrong.")


def _too_large(sentence: str = "GitHub sends at most 25 MB.") -> web.HTTPException:
    return web.HTTPRequestEntityTooLarge(MAX_BODY, text=sentence)
