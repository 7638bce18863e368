"""Lends out signed-in kubernetes-asyncio clients, and turns every failure into a `BackendError`."""

import asyncio
import contextlib
import json
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

import aiohttp
from kubernetes_asyncio.client import ApiClient, ApiException, Configuration, CoreV1Api

from app.backends.base import contained
from app.backends.container.kubernetes.credentials import sign_in
from app.network import with_likely_cause
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

T = TypeVar("T")

# These times are in seconds.
QUICK = 10.0  # A health check must be answered within this time.
SLOW = 45.0  # Admission webhooks may hold up a write for this long.
SIGN_IN_EVERY = 1800.0  # The kubeconfig and the files that it names can change.
SIGN_IN_PAUSE = 10.0  # Sign-ins are kept apart, because each may run a credential plug-in.

# The library's models would refuse a reply that lacks a field which was required when the library
# was generated. They take this setting only from the default configuration.
_lenient = Configuration()
_lenient.client_side_validation = False
Configuration.set_default(_lenient)
# At the debug level the library logs every reply, and the replies include Secrets.
logging.getLogger("kubernetes_asyncio.client.rest").setLevel(logging.INFO)


class ApiError(BackendError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason  # This tells the two kinds of 409 apart: AlreadyExists and Conflict.


class CoreApi(CoreV1Api):
    api_client: ApiClient  # The library's type stubs leave this attribute out.


class Cluster:
    def __init__(self, host: KubernetesHost) -> None:
        self.namespace = host.namespace
        self._host = host
        self._signing_in: asyncio.Task[Configuration] | None = None
        self._signed_in_at = -math.inf
        self._was_rejected = False
        self._name = "the cluster"

    @contextlib.asynccontextmanager
    async def api(self, seconds: float | None) -> AsyncIterator[CoreApi]:
        """Yield a client for a block that must end within `seconds`.

        Each block has a client of its own, so that signing in again cuts off no other request.
        """
        with self.understood(), self._translating_errors():
            async with asyncio.timeout(seconds), ApiClient(await self._configuration()) as client:
                yield CoreApi(client)

    async def call(self, request: Callable[[CoreApi], Awaitable[T]], seconds: float = SLOW) -> T:
        """Make one request. If its token has expired, sign in again and repeat the request."""
        try:
            async with self.api(seconds) as api:
                return await request(api)
        except ApiError as error:
            if error.status != 401:
                raise
        async with self.api(seconds) as api:
            return await request(api)

    async def call_if_there(self, request: Callable[[CoreApi], Awaitable[T]]) -> T | None:
        try:
            return await self.call(request)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def server(self) -> str:
        with self.understood(), self._translating_errors():
            return str((await self._configuration()).host).rstrip("/")

    def understood(self) -> contextlib.AbstractContextManager[None]:
        """Guard the reading of a reply, which may lack fields that Kubernetes always sends."""
        return contained(f"{self._name} does not answer as Kubernetes does")

    async def close(self) -> None:
        if self._signing_in:
            self._signing_in.cancel()
            await asyncio.gather(self._signing_in, return_exceptions=True)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except ApiException as error:
            self._was_rejected |= error.status == 401
            raise _refusal(error.status or 0, str(error.body or error.reason)) from None
        except TimeoutError:
            raise BackendError(f"{self._name} did not answer in time") from None
        except (aiohttp.ClientError, OSError) as error:
            reason = with_likely_cause(str(error), error)
            raise BackendError(f"{self._name} is unreachable: {reason}") from None

    async def _configuration(self) -> Configuration:
        """Return the result of the latest sign-in, which goes on even if this caller times out."""
        attempt = self._signing_in
        if attempt is None or (attempt.done() and self._is_stale(attempt)):
            attempt = self._signing_in = asyncio.create_task(self._sign_in())
            self._signed_in_at, self._was_rejected = time.monotonic(), False
        return await asyncio.shield(attempt)

    def _is_stale(self, attempt: asyncio.Task[Configuration]) -> bool:
        max_age = SIGN_IN_PAUSE if self._was_rejected or attempt.exception() else SIGN_IN_EVERY
        return time.monotonic() - self._signed_in_at >= max_age

    async def _sign_in(self) -> Configuration:
        async with asyncio.timeout(SLOW):
            configuration = await sign_in(self._host)
        self._name = f"the cluster at {configuration.host}"
        return configuration


def _refusal(status: int, body: str) -> ApiError:
    try:
        said = json.loads(body)
        return ApiError(status, str(said["message"]), str(said.get("reason", "")))
    except (ValueError, KeyError, TypeError):
        return ApiError(status, body.strip()[:200])
