"""Serves `/public` to a project's contributors. It needs no token, so requests must be cheap."""

import asyncio
from contextlib import suppress
from importlib.resources import files

from aiohttp import web
from cachetools import TTLCache

from app.github.budget import Priority
from app.github.errors import GitHubError, NotFound
from app.github.reader import ListedRun
from app.model.directory import Repo
from app.status.public import PublicJob, public_jobs, public_refusals, public_runs
from app.status.references import PastedIds, reference_in
from app.store.errors import StoreError
from app.store.overview import refused_jobs
from app.web.auth.guard import public
from app.web.render import content_policy, rendered
from app.web.services import Services

FRESH_FOR = 5.0
MAX_ROWS = 100
MAX_QUERY = 300
LOOKUPS_PER_MINUTE = 10  # This limits look-ups of runs and pull requests, which use GitHub's quota.
LOOKUP_TIMEOUT = 5.0
_HEADERS = {
    "Cache-Control": f"public, max-age={FRESH_FOR:.0f}",
    "Content-Security-Policy": content_policy(),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

Runs = list[ListedRun] | None  # This is None if GitHub could not be asked.


class PublicQueue:
    def __init__(self, services: Services) -> None:
        timer = services.clock.monotonic
        self._services = services
        self._style = files("app.web").joinpath("static/style.css").read_bytes()
        self._jobs = TTLCache[None, list[PublicJob]](1, FRESH_FOR, timer)
        self._pages = TTLCache[tuple[bool, PastedIds | None], bytes](64, FRESH_FOR, timer)
        self._lookups = TTLCache[object, asyncio.Task[Runs]](LOOKUPS_PER_MINUTE, 60, timer)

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
        """Find what of a reference waits or was refused, or return None if GitHub cannot tell.

        A private job looks the same as a missing one.
        """
        run_ids = [reference.run_id] if reference.run_id else []
        if found := await self._known(reference.job_id, run_ids):
            return found
        if (repo := self._public_repo(reference.repo)) is None:
            return []
        if (runs := await self._runs_of(repo, reference)) is None:
            return None
        found = await self._known(None, [each.run.id for each in runs])
        with_jobs = {job.run_id for job in found}
        return found + public_runs((r for r in runs if r.run.id not in with_jobs), repo.name)

    async def _known(self, job_id: int | None, run_ids: list[int]) -> list[PublicJob]:
        found = [job for job in self._waiting() if job.id == job_id or job.run_id in run_ids]
        with suppress(StoreError):
            refused = await refused_jobs(self._services.database, job_id, run_ids)
            found += public_refusals(refused, self._services.demand.repos.directory)
        return found

    def _public_repo(self, name: str | None) -> Repo | None:
        """Return the repo, if it is public and is either watched or has a waiting job."""
        repos = self._services.demand.repos
        repo = repos.directory.by_name.get((name or "").casefold())
        if repo is None or repo.private:
            return None
        is_known = repo.id in repos.coverage or any(j.repo == repo.name for j in self._waiting())
        return repo if is_known else None

    async def _runs_of(self, repo: Repo, reference: PastedIds) -> Runs:
        key = repo.id, reference.run_id, reference.pull_request
        if (lookup := self._lookups.get(key)) is None:
            if len(self._lookups) >= LOOKUPS_PER_MINUTE:
                return None
            lookup = self._lookups[key] = asyncio.create_task(self._look_up(repo, reference))
        return await asyncio.shield(lookup)

    async def _look_up(self, repo: Repo, reference: PastedIds) -> Runs:
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                reader = self._services.github.reader(repo, Priority.IDLE)
                if reference.pull_request is not None:
                    return await reader.pull_request_runs(reference.pull_request)
                return [await reader.run(reference.run_id or 0)]
        except NotFound:
            return []
        except (GitHubError, TimeoutError):
            return None
