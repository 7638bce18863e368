"""Serves `/public` to a project's contributors. It needs no token, so requests must be cheap."""

import asyncio
from contextlib import suppress
from importlib.resources import files

from aiohttp import web
from cachetools import TTLCache

from app.github.budget import Priority
from app.github.errors import GitHubError
from app.status.public import PublicJob, public_jobs
from app.status.references import PastedIds, reference_in
from app.web.auth.guard import public
from app.web.render import content_policy, rendered
from app.web.services import Services

FRESH_FOR = 5.0
MAX_ROWS = 100
MAX_QUERY = 300
LOOKUPS_PER_MINUTE = 10  # This limits look-ups of pull requests, which use GitHub's quota.
LOOKUP_TIMEOUT = 5.0
_HEADERS = {
    "Cache-Control": f"public, max-age={FRESH_FOR:.0f}",
    "Content-Security-Policy": content_policy(),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

Runs = frozenset[int] | None  # These are run ids, or None if GitHub could not be asked.


class PublicQueue:
    def __init__(self, services: Services) -> None:
        timer = services.clock.monotonic
        self._services = services
        self._style = files("app.web").joinpath("static/style.css").read_bytes()
        self._jobs = TTLCache[None, list[PublicJob]](1, FRESH_FOR, timer)
        self._pages = TTLCache[tuple[bool, PastedIds | None], bytes](64, FRESH_FOR, timer)
        self._lookups = TTLCache[tuple[int, int], asyncio.Task[Runs]](LOOKUPS_PER_MINUTE, 60, timer)

    def serve_on(self, app: web.Application) -> web.Application:
        @public
        async def handle(request: web.Request) -> web.Response:
            if not self._services.settings.current.public_queue:
                raise web.HTTPNotFound(text="There is no public queue here.")
            if request.path.endswith(".css"):
                return web.Response(body=self._style, content_type="text/css", headers=_HEADERS)
            body = await self._page(request.query.get("q", "")[:MAX_QUERY].strip())
            return web.Response(
                body=body, content_type="text/html", charset="utf-8", headers=_HEADERS
            )

        app.add_routes([web.get("/public", handle), web.get("/public/style.css", handle)])
        return app

    async def _page(self, query: str) -> bytes:
        """Render the page. It omits the query, so equivalent queries can share a cached page."""
        reference = reference_in(query)
        key = bool(query), reference
        if (body := self._pages.get(key)) is None:
            jobs = await self._find(reference) if reference else self._waiting()
            body = self._pages[key] = rendered(
                "public.html",
                jobs=jobs and jobs[:MAX_ROWS],
                total=len(jobs or ()),
                searched=reference is not None,
                misread=bool(query) and reference is None,
                site=self._services.settings.current.github.url,
                now=self._services.clock.now(),
            ).encode()
        return body

    def _waiting(self) -> list[PublicJob]:
        services = self._services
        if (jobs := self._jobs.get(None)) is None:
            jobs = self._jobs[None] = public_jobs(
                services.demand.work.jobs.values(),
                services.monitor.job_states(),
                services.estimator.by_job,
                services.demand.repos.directory,
                services.clock.now(),
            )
        return jobs

    async def _find(self, reference: PastedIds) -> list[PublicJob] | None:
        """Find the waiting jobs of a reference. A private job looks the same as a missing one."""
        jobs = self._waiting()
        if reference.pull_request is None:
            return [j for j in jobs if j.id == reference.job_id or j.run_id == reference.run_id]
        name = (reference.repo or "").casefold()
        jobs = [job for job in jobs if job.repo.casefold() == name]
        target = self._services.demand.repos.directory.target_named(name) if jobs else None
        runs = await self._runs_of(target.id, reference.pull_request) if target else frozenset()
        return None if runs is None else [job for job in jobs if job.run_id in runs]

    async def _runs_of(self, repo_id: int, pull_request: int) -> Runs:
        key = repo_id, pull_request
        if (lookup := self._lookups.get(key)) is None:
            if len(self._lookups) >= LOOKUPS_PER_MINUTE:
                return None
            lookup = self._lookups[key] = asyncio.create_task(self._look_up(*key))
        return await asyncio.shield(lookup)

    async def _look_up(self, repo_id: int, pull_request: int) -> Runs:
        repo = self._services.demand.repos.directory.repos[repo_id]
        with suppress(GitHubError, TimeoutError):
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                reader = self._services.github.reader(repo, Priority.IDLE)
                return frozenset(
                    each.run.id for each in await reader.pull_request_runs(pull_request)
                )
        return None
