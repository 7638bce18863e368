"""Makes one HTTP exchange with GitHub, and turns every failure into a GitHubError."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import lru_cache
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import aiohttp
from gidgethub import sansio
from pydantic import ValidationError
from yarl import URL

from app.clock import Clock
from app.github import errors
from app.github.budget import HOUR, Budget, Priority
from app.github.pace import LONGEST_REPLY
from app.github.parsing import TooLarge, check_size, parse_leniently
from app.github.payloads import Complaint, Items
from app.network import Network, client, failure_reason

API_VERSION = "2022-11-28"
TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=5)  # GitHub itself gives up after 10 s.
# Together these stay under GitHub's limit of 100 concurrent requests. They are separate so that
# slow polls never hold up a launch.
_LAUNCHES_AT_ONCE, _READS_AT_ONCE = 60, 30
_LARGEST_REPLY, _MOST_VALUES = 25 * 2**20, 1_000_000
_ERRORS = {401: errors.BadCredentials, 404: errors.NotFound, 410: errors.NotFound}

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Call:
    method: str
    path: str  # The path is a URI template.
    names: Mapping[str, str | int] = field(default_factory=dict)
    query: Mapping[str, str | int] = field(default_factory=dict)
    body: Any = None
    priority: Priority = Priority.LAUNCH
    needs: str | None = None  # The call needs this permission, written like `actions: read`.
    is_free: bool = False  # GitHub answers a free call even when the quota is spent.

    def url(self, api_url: str) -> URL:
        return _url(api_url, self.path, tuple(self.names.items())).with_query(self.query)


class Reply(NamedTuple):
    status: int
    body: bytes
    etag: str | None
    # Only the query of a `next` link is used, and never its host.
    next_query: Mapping[str, str] | None

    def parse(self, shape: type[T]) -> T:
        try:
            check_size(self.body, _MOST_VALUES)
            return parse_leniently(shape, self.body)
        except TooLarge as error:
            raise errors.Unavailable(f"GitHub's reply was not read: it has {error}.") from None
        except ValidationError as error:
            first = error.errors(include_input=False)[0]  # The input may hold a token.
            detail = " ".join([*map(str, first["loc"]), first["msg"]])
            raise errors.Unavailable(f"GitHub's reply was not understood: {detail}.") from None

    def parse_list(self, item: type[T]) -> list[T | None]:
        """Parse a list, in which an item that cannot be read becomes None."""
        shape: Any = Items[item]  # type: ignore[valid-type]
        return list(self.parse(shape))


class Transport:
    def __init__(self, clock: Clock, network: Callable[[], Network] = Network) -> None:
        self._clock = clock
        self._session = client(network, timeout=TIMEOUT)
        self._launches = asyncio.Semaphore(_LAUNCHES_AT_ONCE)
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)
        self._epoch: float | None = None  # This is GitHub's time minus the monotonic clock.

    async def close(self) -> None:
        await self._session.close()

    def github_now(self) -> float:
        return self._clock.now() if self._epoch is None else self._epoch + self._clock.monotonic()

    @property
    def clock_skew(self) -> float | None:
        return None if self._epoch is None else self.github_now() - self._clock.now()

    async def send(
        self, api_url: str, call: Call, headers: dict[str, str], budget: Budget
    ) -> Reply:
        async with self._reads if call.priority.is_polling else self._launches:
            (budget.check_pause if call.is_free else budget.check)(call.priority)
            try:
                began, sent_at = perf_counter(), self._clock.monotonic()
                response, body = await self._exchange(api_url, call, headers)
                took = perf_counter() - began
                self._note_date(response.headers, sent_at)
                status, now = response.status, self.github_now()
                budget.answered(call.priority, call.path, status, response.headers, now, took)
                if status >= 300 and status != 304:
                    raise _error(status, response.headers, body, budget, took)
            except errors.Unavailable as error:
                budget.failed(call.priority, str(call.names.get("repo", call.path)), error)
                raise
        link = response.links.get("next") if "link" in response.headers else None
        next_query = dict(URL(link["url"]).query) if link else None
        return Reply(response.status, body, response.headers.get("etag"), next_query)

    async def _exchange(
        self, api_url: str, call: Call, headers: dict[str, str]
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            async with self._session.request(
                call.method, call.url(api_url), headers=headers, json=call.body
            ) as response:
                body = await _read(response)
        except TimeoutError as error:
            connected = not isinstance(error, aiohttp.ConnectionTimeoutError)
            kind = errors.TimedOut if connected else errors.Unavailable
            raise kind(f"{api_url} did not answer in time.") from None
        except aiohttp.ClientError as error:
            reason = failure_reason(error)
            raise errors.Unavailable(f"{api_url} cannot be reached: {reason}.") from None
        if response.method != call.method:
            raise errors.GitHubError(f"{api_url} redirected a write; check `github.api_url`.")
        return response, body

    def _note_date(self, headers: Mapping[str, str], sent_at: float) -> None:
        """Correct our estimate of GitHub's time if the reply's date contradicts it.

        The date was stamped, to the second, at some time since `sent_at`.
        """
        with suppress(KeyError, ValueError):
            stated = parsedate_to_datetime(headers["date"]).timestamp()
            least, most = stated - self._clock.monotonic(), stated + 1 - sent_at
            if self._epoch is None or not least <= self._epoch <= most:
                self._epoch = least


def headers_for(*, jwt: str | None = None, token: str | None = None) -> dict[str, str]:
    headers = sansio.create_headers(
        "stablehand", accept="application/vnd.github+json", jwt=jwt, oauth_token=token
    )
    return {**headers, "x-github-api-version": API_VERSION}


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_REPLY:
            raise errors.Unavailable("GitHub's reply was not read: it is over 25 MB.")
    return bytes(body)


def _error(
    status: int, headers: Mapping[str, str], body: bytes, budget: Budget, took: float
) -> Exception:
    message = ""
    with suppress(errors.Unavailable):
        message = Reply(status, body, None, None).parse(Complaint).text
    said = f"GitHub answered {status}: {message}." if message else f"GitHub answered {status}."
    wait = headers.get("retry-after", "")
    retry_after = min(float(wait), HOUR) if wait.isdecimal() else None
    if status in (403, 429):
        if retry_after is None and headers.get("x-ratelimit-remaining") == "0" and budget.spent_for:
            return errors.QuotaSpent("GitHub's hourly quota is spent.", status, budget.spent_for)
        if retry_after is not None or status == 429 or "rate limit" in message.lower():
            pause = budget.limited(retry_after)
            return errors.RateLimited("GitHub asked for a pause in requests.", status, pause)
        if "not accessible" in message:
            needed = headers.get("x-accepted-github-permissions", "that this call needs")
            return errors.MissingPermission(f"The App lacks the permission {needed}.", status)
    if status >= 500:
        kind = errors.TimedOut if took >= 0.9 * LONGEST_REPLY else errors.Unavailable
        return kind(said, status, budget.limited(retry_after) if retry_after else 0)
    return _ERRORS.get(status, errors.Declined)(said, status)


@lru_cache(maxsize=4096)
def _url(api_url: str, path: str, names: tuple[tuple[str, Any], ...]) -> URL:
    return URL(sansio.format_url(path, dict(names), base_url=api_url), encoded=True)
