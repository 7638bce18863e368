"""Plain JSON to and from one namespace, with every failure a `BackendError`."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp

from app.backends.base import contained
from app.backends.container.kubernetes.library import ApiClient, Configuration, config
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

Json = dict[str, Any]

QUICK = 10.0  # seconds, for a sign of life
SLOW = 45.0  # seconds, for a write, which admission webhooks may hold up


class ApiError(BackendError):
    """The API server answered, and refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Cluster:
    def __init__(self, host: KubernetesHost) -> None:
        self._host = host
        self._client: ApiClient | None = None
        self._configuration = Configuration()
        self._configuration.connection_pool_maxsize = 0  # each idle runner holds one open
        # Python 3.13 alone demands extensions that many clusters' certificates lack.
        self._configuration.disable_strict_ssl_verification = True
        self._signing_in = asyncio.Lock()

    async def call(
        self, method: str, path: str, body: Json | None = None, **query: str | int
    ) -> Json:
        async with self.open(method, path, SLOW, body, **query) as response:
            reply: Json = await response.json()
            return reply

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
            path = f"/api/v1/namespaces/{self._host.namespace}/{path}"
        with self.understood(), self._reached():
            async with asyncio.timeout(seconds):
                response = await self._send(method, path, body, query)
                if response.status == 401:  # a token from a credential plug-in has run out
                    response.close()
                    await self._load_credentials()
                    response = await self._send(method, path, body, query)
                async with response:
                    if not response.ok:
                        raise ApiError(response.status, _message(await response.text()))
                    yield response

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
            raise BackendError(f"{self._name} is unreachable: {error}") from None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    @property
    def _name(self) -> str:
        return f"the cluster at {self._configuration.host}" if self._client else "the cluster"

    async def _send(
        self, method: str, path: str, body: Json | None, query: Json
    ) -> aiohttp.ClientResponse:
        async with self._signing_in:
            if self._client is None:
                await self._load_credentials()
                self._client = ApiClient(self._configuration)
        # The raw response: the library's models are slow to build, and it logs what it parses.
        response: aiohttp.ClientResponse = await self._client.call_api(
            path,
            method,
            query_params=list(query.items()),
            body=body,
            auth_settings=["BearerToken"],
            _preload_content=False,
        )
        return response

    async def _load_credentials(self) -> None:
        file, context = self._host.kubeconfig, self._host.context
        if file and not file.is_file():
            raise BackendError(f"the kubeconfig {file} does not exist")
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not (file or context):
                config.load_incluster_config(self._configuration)
            else:
                await config.load_kube_config(file and str(file), context, self._configuration)
        except config.ConfigException as error:
            raise BackendError(f"cannot load the cluster's credentials: {error}") from None
        except Exception as error:  # of any type, and its text may quote a token from the file
            reason = error if isinstance(error, OSError) else type(error).__name__
            raise BackendError(f"cannot use {file or 'the kubeconfig'}: {reason}") from None


def _message(body: str) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body.strip()[:200]
