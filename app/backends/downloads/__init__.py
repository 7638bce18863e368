"""A host's download cache, which serves large files to Node actions once their origin agrees.

Nothing here may fail a launch or a job. Without the cache, an action downloads as it always has.
"""

import asyncio
import json
import re
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from app.backends.base import BackendContext
from app.backends.caches import CacheStore
from app.backends.downloads.accounts import JobAccounts
from app.backends.downloads.actions import actions_in
from app.backends.downloads.service import SOCKET, DownloadService
from app.backends.downloads.store import ACTIONS, FILES
from app.backends.downloads.trial import trial_origin, trial_result, trial_script
from app.model.cache import KeptCache
from app.model.downloads import DownloadsReport
from app.model.instance import Activity, Instance
from app.model.problem import CheckResult, Problem, as_sentence, warning
from app.model.spec import digest
from app.tasks import in_own_thread, uninterrupted

# The scripts are read once, so a running daemon is unaffected when an upgrade replaces the files.
SCRIPTS = {p.name: p.read_text("utf-8") for p in sorted(Path(__file__).parent.glob("scripts/*"))}
SCRIPTS_VERSION = digest(SCRIPTS)
TICKET = ".stablehand-downloads"  # This file lies in a runner's `_work`.
TICKET_VARIABLE = "STABLEHAND_DOWNLOADS"
ARCHIVES_VARIABLE = "ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE"

RETRY_INTERVAL = 30.0
MOST_BYPASSES = 3  # This many restores in a row that miss the cache are a problem.


class DownloadCache:
    def __init__(self, context: BackendContext, folder: Path) -> None:
        self.socket, self.archives = folder / SOCKET, folder / ACTIONS
        self.public = self.socket.parent  # Jobs may read this folder, which is never replaced.
        self._context, self._folder = context, folder
        self._accounts, self._since = JobAccounts(), time.time()
        self._budget: int = getattr(context.config.host, "cache_budget", 0)
        self._service: DownloadService | None = None
        self._thread: asyncio.Future[None] | None = None
        self._opening = asyncio.Lock()
        self._failure, self._retry_at = "", 0.0

    async def open(self) -> bool:
        """Start serving unless that is under way, and say whether jobs should use the cache."""
        config = self._context.config
        is_wanted = config.downloads.enabled and not config.is_former
        async with self._opening:
            if self._thread and (self._thread.done() or not self.socket.exists()):
                await self.aclose()
            # What was cached before the cache was switched off must still be evicted.
            is_due = is_wanted or (self._folder.exists() and not config.is_former)
            if is_due and not self._thread and time.monotonic() >= self._retry_at:
                await self._start()
        return is_wanted and self._service is not None

    async def _start(self) -> None:
        changed = partial(asyncio.get_running_loop().call_soon_threadsafe, self._context.changed)
        service = DownloadService(
            self._folder,
            self._accounts,
            lambda: self._context.config,
            lambda: self._budget,
            changed,
        )
        try:
            self._thread = in_own_thread(service.run)
            either = (asyncio.wrap_future(service.ready), self._thread)
            await uninterrupted(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED))
        except OSError as error:
            self._failed(error)
        finally:
            if service.ready.done():
                self._service, self._failure = service, ""
            else:
                await self.aclose()

    async def aclose(self) -> None:
        service, thread, self._service, self._thread = self._service, self._thread, None, None
        if service:
            service.stop()
        if thread:
            await asyncio.wait([thread])
            if error := thread.exception():
                self._failed(error)

    def _failed(self, error: BaseException) -> None:
        self._failure, self._retry_at = str(error) or repr(error), time.monotonic() + RETRY_INTERVAL

    async def purge(self) -> None:
        await self.aclose()
        with suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._folder)

    def ticket(self, runner: str, socket: Path | None = None) -> str:
        """Return what the preload needs. `socket` is the socket's path as the runner sees it."""
        origins = self._service.origins() if self._service else ()
        return json.dumps(
            {
                "token": self._accounts.token_for(runner),
                "socket": str(socket or self.socket),
                "origins": [origin.pattern for origin in origins],
            }
        )

    async def trial(
        self, run_node: Callable[[str, str], Awaitable[str]], socket: Path | None = None
    ) -> CheckResult | None:
        """`run_node` runs a script as an action that has a ticket, and returns what it prints."""
        if not (self.report() and self._budget):
            return None
        name = f"trial-{secrets.token_hex(4)}"
        async with trial_origin() as url:
            ticket = json.loads(self.ticket(name, socket)) | {"origins": [re.escape(url)]}
            account = self._accounts.of_runner(name)
            account.trial_url = url
            try:
                output = await run_node(trial_script(url), json.dumps(ticket))
            finally:
                self.forget(name)
        return trial_result(output, account)

    def forget(self, runner: str) -> None:
        """Revoke a runner's ticket, even if the runner was never listed."""
        self._accounts.close(runner)

    def with_downloads(self, instances: list[Instance]) -> list[Instance]:
        """Admit these runners and no others, and add what their jobs have downloaded."""
        self._accounts.follow(instances)
        return list(map(self._with_downloads, instances))

    def _with_downloads(self, instance: Instance) -> Instance:
        account = self._accounts.of_runner(instance.name)
        if not (account.requests and account.is_whole):
            return instance
        activity = replace(instance.activity or Activity(), downloads=account.downloaded)
        return replace(instance, activity=activity)

    def keep_within(self, budget: int) -> None:
        """`budget` is what the host's other caches leave of its `cache_budget`."""
        self._budget = max(0, budget) if self._context.config.downloads.enabled else 0

    def learn_actions(self, worker_log: str) -> None:
        if self._service and self._context.config.downloads.enabled:
            for action in actions_in(worker_log):
                self._service.fetch(action)

    def caches(self) -> list[KeptCache]:
        return self._service.caches() if self._service else []

    async def clear(self, names: list[str], kept: CacheStore | None = None) -> None:
        """Delete the named caches, whether they are downloads or among the host's `kept` ones."""
        # Clearing kept caches also voids the copies of running jobs, which downloads must not do.
        if kept and not (names and all(name.startswith((FILES, ACTIONS)) for name in names)):
            await kept.clear(names)
        if self._service:
            await self._service.clear(names)

    def report(self) -> DownloadsReport | None:
        if not (self._service and self._context.config.downloads.enabled):
            return None
        sizes = [cache.size for cache in self.caches()]
        return DownloadsReport(self._accounts.total, self._since, len(sizes), sum(sizes))

    def problems(self) -> list[Problem]:
        if not self._context.config.downloads.enabled:
            return []
        if self._failure:
            headline = "The download cache is not running, so jobs download everything themselves."
            step = "Put the cause right, and the cache starts again by itself."
            return [warning("host", "downloads", headline, step, detail=as_sentence(self._failure))]
        if self._service and self._service.server.bypassed >= MOST_BYPASSES:
            return [_bypass_problem(self._service.server.last_refusal)]
        return []


def _bypass_problem(refusal: str) -> Problem:
    headline = "Jobs restore their caches without the download cache."
    if refusal:
        detail = as_sentence(f"The cache last declined a download because {refusal}")
        step = "Put that right. Until then, restores take as long as they would without the cache."
    else:
        detail = "The actions did not ask it. An action or its storage may have changed."
        step = (
            "Add the storage's host to `downloads.hosts` if it is your own. Otherwise upgrade "
            "Stablehand."
        )
    return warning("host", "downloads-bypassed", headline, step, detail=detail)
