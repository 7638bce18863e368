"""Runs a host's download cache on an event loop of its own, so that it never delays a webhook."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
from cachetools import TTLCache
from yarl import URL

from app.backends.downloads.accounts import JobAccounts
from app.backends.downloads.actions import Action, fetch_archive
from app.backends.downloads.listener import bind
from app.backends.downloads.origins import Origin, origins_with
from app.backends.downloads.server import DownloadServer
from app.backends.downloads.store import ACTIONS, DownloadStore
from app.files import write_secret
from app.model.cache import KeptCache
from app.network import client
from app.scaler.hosts.backend import HostConfig
from app.tasks import background

log = logging.getLogger(__name__)

SOCKET = "public/socket"
TIDY_INTERVAL = 5.0
_NEWS_INTERVAL = 0.25
_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=30)
_MOST_WAITING_ACTIONS = 200
_RETRY_ACTION_AFTER = 3600


class DownloadService:
    """`run` blocks its thread. Other threads may call the other methods once `ready` is set."""

    def __init__(
        self,
        folder: Path,
        accounts: JobAccounts,
        config: Callable[[], HostConfig],
        budget: Callable[[], int],
        figures_changed: Callable[[], object],
    ) -> None:
        """`figures_changed` is called on the service's own thread."""
        self.ready = Future[None]()
        self.store = DownloadStore(folder, budget, lambda: config().host.min_free_disk)
        self._folder, self._accounts, self._config = folder, accounts, config
        self._figures_changed = figures_changed
        self._stop, self._job_paused = asyncio.Event(), asyncio.Event()
        self._actions: asyncio.Queue[Action] = asyncio.Queue(_MOST_WAITING_ACTIONS)

    def run(self) -> None:
        asyncio.run(self._serve())

    def stop(self) -> None:
        self._soon(self._stop.set)

    def origins(self) -> Sequence[Origin]:
        downloads = self._config().downloads
        return origins_with(downloads.hosts) if downloads.enabled else ()

    def caches(self) -> list[KeptCache]:
        return self.store.index.caches

    async def clear(self, names: list[str]) -> None:
        clearing = asyncio.run_coroutine_threadsafe(self.store.index.clear(names), self._loop)
        await asyncio.wrap_future(clearing)

    def fetch(self, action: Action) -> None:
        self._soon(lambda: None if self._actions.full() else self._actions.put_nowait(action))

    def _soon(self, call: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(call)

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._make_folders()
        await self.store.load()
        connector = aiohttp.TCPConnector(limit=0)  # Each runner's connections are limited instead.
        options = {"timeout": _TIMEOUT, "auto_decompress": False, "read_bufsize": 2**18}
        async with (
            client(lambda: self._config().network, connector=connector, **options) as session,
            background() as tasks,
        ):

            def spawn(work: Coroutine[Any, Any, None]) -> None:
                tasks.create_task(work)

            self.server = DownloadServer(
                self.store, self._accounts, session, self.origins, spawn, self._job_paused.set
            )
            listener = self.server.listener
            socket = bind(self._folder / SOCKET)
            accepting = await self._loop.create_unix_server(listener, sock=socket, backlog=512)
            spawn(self._tidy())
            spawn(self._announce_figures())
            spawn(self._fetch_actions(session))
            self.ready.set_result(None)
            try:
                await self._stop.wait()
            finally:
                accepting.close()
                await listener.hang_up()
        for name in list(self.store.drafts):
            self.store.discard(name)

    def _make_folders(self) -> None:
        for folder in (self._folder, (self._folder / ACTIONS).parent, self._folder / ACTIONS):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)
        if not (secret := self._folder / "secret").exists():
            write_secret(secret, secrets.token_hex(32))
        self._accounts.secret = secret.read_bytes()

    async def _announce_figures(self) -> None:
        """A job's figures must be read before its runner takes the next job."""
        while await self._job_paused.wait():
            self._job_paused.clear()
            self._figures_changed()
            await asyncio.sleep(_NEWS_INTERVAL)

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_INTERVAL)
            await self.store.tidy()
            self.server.forget_dropped_drafts()

    async def _fetch_actions(self, session: aiohttp.ClientSession) -> None:
        """A private action is named by every job that uses it, and is seldom asked for again."""
        missing: TTLCache[Action, bool] = TTLCache(1000, _RETRY_ACTION_AFTER)
        while action := await self._actions.get():
            github = URL(self._config().github_url)
            if action not in missing and not await fetch_archive(
                action, github, session, self.store
            ):
                missing[action] = True
