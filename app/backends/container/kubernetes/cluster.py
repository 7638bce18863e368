"""Plain JSON to and from one namespace, with every failure a `BackendError`."""

import asyncio
import contextlib
import json
import math
import random
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp

from app.backends.base import contained
from app.backends.container.kubernetes.credentials import ClusterCredentials, sign_in
from app.network import with_likely_cause
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

Json = dict[str, Any]

QUICK = 10.0  # seconds, for a sign of life
SLOW = 45.0  # seconds, for a write, which admission webhooks may hold up
SIGN_IN_EVERY = 1800.0  # seconds; a Pod's token is replaced every hour
SIGN_IN_PAUSE = 10.0  # at least, since each one starts a process
CONFLICT_PAUSES = (0.1, 0.2, 0.4, 0.8, *[1.0] * 12)  # seconds


class ApiError(BackendError):
    """The API server answered, and refused."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason  # A 409 is either `AlreadyExists` or `Conflict`.


class Cluster:
    def __init__(self, host: KubernetesHost) -> None:
        self.namespace = host.namespace
        self._host = host
        # Without a limit on connections, because each idle runner holds one open.
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._signing_in: asyncio.Task[ClusterCredentials] | None = None
        self._signed_in_at = -math.inf
        self._name = "the cluster"

    async def call(
        self, method: str, path: str, body: Json | None = None, **query: str | int
    ) -> Json:
        async with self.open(method, path, SLOW, body, **query) as response:
            reply: Json = await response.json()
            return reply

    async def create(self, kind: str, manifest: Json, **query: str) -> Json:
        """A create updates the namespace's quota, and is refused if another writer came first."""
        for longest_pause in CONFLICT_PAUSES:
            try:
                return await self.call("POST", kind, manifest, **query)
            except ApiError as error:
                if error.reason != "Conflict":
                    raise
            await asyncio.sleep(random.uniform(0, longest_pause))
        return await self.call("POST", kind, manifest, **query)

    async def call_if_there(self, method: str, path: str) -> Json | None:
        try:
            return await self.call(method, path)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        seconds: float | None,
        body: Json | None = None,
        **query: str | int,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """`path` starts below the namespace, unless it starts with a slash."""
        if not path.startswith("/"):
            path = f"/api/v1/namespaces/{self.namespace}/{path}"
        with self.understood(), self._reached():
            async with asyncio.timeout(seconds):
                response = await self._send(method, path, body, query, SIGN_IN_EVERY)
                if response.status == 401:  # a token from a credential plug-in has run out
                    response.close()
                    response = await self._send(method, path, body, query, SIGN_IN_PAUSE)
                async with response:
                    if not response.ok:
                        raise _refusal(response.status, await response.text())
                    yield response

    async def server(self) -> str:
        with self.understood(), self._reached():
            return (await self._credentials(SIGN_IN_EVERY)).server.rstrip("/")

    def understood(self) -> contextlib.AbstractContextManager[None]:
        """For reading a reply, which need not have the fields that it should."""
        return contained(f"{self._name} does not answer as Kubernetes does")

    @contextlib.contextmanager
    def _reached(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise BackendError(f"{self._name} did not answer in time") from None
        except (aiohttp.ClientError, OSError) as error:
            reason = with_likely_cause(str(error), error)
            raise BackendError(f"{self._name} is unreachable: {reason}") from None

    async def close(self) -> None:
        if self._signing_in:
            self._signing_in.cancel()
            await asyncio.gather(self._signing_in, return_exceptions=True)
        await self._http.close()

    async def _send(
        self, method: str, path: str, body: Json | None, query: Json, max_age: float
    ) -> aiohttp.ClientResponse:
        credentials = await self._credentials(max_age)
        self._name = f"the cluster at {credentials.server}"
        url = credentials.server.rstrip("/") + path
        options = {"timeout": aiohttp.ClientTimeout(), **credentials.request_options}
        return await self._http.request(method, url, params=query, json=body, **options)

    async def _credentials(self, max_age: float) -> ClusterCredentials:
        """Requests share one attempt and its outcome, and one that gives up does not end it."""
        attempt, age = self._signing_in, time.monotonic() - self._signed_in_at
        if attempt is None or (
            attempt.done() and age >= (SIGN_IN_PAUSE if attempt.exception() else max_age)
        ):
            attempt = asyncio.create_task(self._sign_in())
            self._signing_in, self._signed_in_at = attempt, time.monotonic()
        return await asyncio.shield(attempt)

    async def _sign_in(self) -> ClusterCredentials:
        async with asyncio.timeout(SLOW):
            return await sign_in(self._host)


def _refusal(status: int, body: str) -> ApiError:
    try:
        said = json.loads(body)
        return ApiError(status, str(said["message"]), str(said.get("reason", "")))
    except (ValueError, KeyError, TypeError):
        return ApiError(status, body.strip()[:200])
