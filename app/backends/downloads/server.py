"""Decides what the download cache does with each request from a job.

A request is the job's own GET or HEAD, with the whole URL as its target and the runner's token in
a header. The reply is either what the origin would have sent, or DECLINED. The preload then asks
the origin itself, so a job sees only the origin's own errors.
"""

import re
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from yarl import URL

from app.backends.downloads.accounts import JobAccount, JobAccounts
from app.backends.downloads.draft import Draft
from app.backends.downloads.listener import SocketServer
from app.backends.downloads.origins import Origin, RemoteFile, file_at
from app.backends.downloads.ranges import FileVersion, wanted_part
from app.backends.downloads.store import DownloadStore, name_of
from app.backends.downloads.transfer import Filler, OriginRequest, reply_for, send
from app.model.cache import Fetched
from app.network import failure_reason

DECLINED = 421
TOKEN_HEADER = "Stablehand-Token"
_PASSED_ON = ("Accept", "User-Agent", "x-ms-version")


class NotServed(Exception):
    """The message is a clause that says why the cache does not serve a request."""


class DownloadServer:
    def __init__(
        self,
        store: DownloadStore,
        accounts: JobAccounts,
        session: aiohttp.ClientSession,
        origins: Callable[[], Sequence[Origin]],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        job_paused: Callable[[], None],
    ) -> None:
        """`job_paused` is called whenever a job has no request left open."""
        self.listener = SocketServer(self._handle)
        self.bypassed = 0  # This many of the latest restores did not go through the cache.
        self.last_refusal = ""  # If the cache declined the latest of those restores, this says why.
        self._store, self._accounts, self._session = store, accounts, session
        self._origins, self._spawn, self._job_paused = origins, spawn, job_paused
        self._unfinished: dict[RemoteFile, FileVersion] = {}

    def forget_dropped_drafts(self) -> None:
        unfinished, drafts = self._unfinished.items(), self._store.drafts
        self._unfinished = {
            f: version for f, version in unfinished if name_of(f, version) in drafts
        }

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        account = self._accounts.of_token(request.headers.get(TOKEN_HEADER, ""))
        if account is None:
            return _declined("the runner is not known")
        account.requests += 1
        account.connections.add(request.protocol)
        try:
            if account.is_spent:
                raise NotServed("the job has reached its limit of connections, requests or bytes")
            if request.method == hdrs.METH_POST:
                return self._note_restore(
                    account, was_served=request.path == "/restored/from-cache"
                )
            self.listener.recognize(request)
            async with AsyncExitStack() as held:
                return await self._serve(request, account, held)
        except (aiohttp.ClientError, OSError, ValueError, NotServed) as error:
            account.refusal = failure_reason(error)
            return _declined(account.refusal)
        finally:
            account.connections.discard(request.protocol)
            if not account.connections:
                self._job_paused()

    def _note_restore(self, account: JobAccount, was_served: bool) -> web.Response:
        self.bypassed = 0 if was_served else self.bypassed + 1
        self.last_refusal = account.refusal
        return _closing(web.Response(status=204))

    async def _serve(
        self, request: web.BaseRequest, account: JobAccount, held: AsyncExitStack
    ) -> web.StreamResponse:
        url, headers = URL(request.raw_path, encoded=True), request.headers
        trial = account.trial_url
        file = file_at(url, [Origin(re.escape(trial))] if trial else self._origins())
        if file is None or request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise NotServed("the address is not one that the cache may fetch")
        # The trial's origin is on loopback, which a proxy could not reach.
        session = (
            await held.enter_async_context(aiohttp.ClientSession()) if trial else self._session
        )
        origin = OriginRequest(session, url, {n: headers[n] for n in _PASSED_ON if n in headers})
        # Only Azure's own clients send `x-ms-range`, and Azure prefers it.
        asked = headers.get("x-ms-range", headers.get(hdrs.RANGE))
        is_get = request.method == hdrs.METH_GET

        # A cold range is fetched while it is checked, so it takes no longer than a direct one.
        fillers: dict[FileVersion, Filler] = {}
        likely = self._unfinished.get(file) if is_get else None
        draft = likely and self._store.drafts.get(name_of(file, likely))
        if likely and draft and (part := wanted_part(asked, likely.size)):
            fillers[likely] = await self._filler(origin, draft, file, likely, account, held)
            fillers[likely].begin(part)

        if (permission := await origin.check()) is None:
            raise NotServed("the origin refused the address, or sent no strong ETag")
        version, name = permission.version, name_of(file, permission.version)
        part = wanted_part(asked, version.size)
        is_other_version = headers.get(hdrs.IF_MATCH, version.etag) != version.etag
        if not part or is_other_version or (asked and not permission.has_ranges):
            raise NotServed("the origin must answer for that range or that version")
        reply = reply_for(permission, part, is_ranged=asked is not None)
        if not is_get:
            return reply

        filler = fillers.get(version)
        if filler and filler.draft is not self._store.drafts.get(name):
            filler = None  # The draft was completed during the check, and may be evicted by now.
        # A file can be kept and have a draft too. The draft is what is opened, so it needs filling.
        if not filler and (name in self._store.drafts or not self._store.has(name)):
            draft = await self._draft(file, version, account, len(part))
            filler = await self._filler(origin, draft, file, version, account, held)
        with self._store.open(name) as content, suppress(ConnectionError):
            await reply.prepare(request)
            await send(request, content, part, filler, account)
        return reply

    async def _draft(
        self, file: RemoteFile, version: FileVersion, account: JobAccount, wanted: int
    ) -> Draft:
        """One job may replace the whole cache once, and not again and again."""
        name, draft = name_of(file, version), None
        is_new = name not in self._store.drafts
        if not is_new or account.reserved + version.size <= self._store.budget:
            draft = await self._store.draft(name, version.size)
        if draft is None:
            account.declined += wanted
            raise NotServed("`cache_budget` or `min_free_disk` left no room for the file")
        if draft.missing and self._unfinished.get(file) != version:
            account.reserved += version.size
            self._unfinished[file] = version
        return draft

    async def _filler(
        self,
        origin: OriginRequest,
        draft: Draft,
        file: RemoteFile,
        version: FileVersion,
        account: JobAccount,
        held: AsyncExitStack,
    ) -> Filler:
        def release() -> None:
            draft.users, draft.used_at = draft.users - 1, time.monotonic()
            if not draft.missing and self._unfinished.get(file) == version:
                del self._unfinished[file]
                name = name_of(file, version)
                self._spawn(
                    self._store.keep(name, file.address, Fetched.DOWNLOAD, file.query_digest)
                )

        draft.users += 1
        held.callback(release)
        return await held.enter_async_context(aclosing(Filler(origin, draft, version, account)))


def _declined(why: str) -> web.Response:
    return _closing(web.Response(status=DECLINED, text=why))


def _closing(reply: web.Response) -> web.Response:
    reply.force_close()
    return reply
