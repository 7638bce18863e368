"""Reads of one repo's runs, jobs and workflows, at one priority."""

import base64
import binascii
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from app.clock import Clock
from app.github.auth import AsInstallation
from app.github.budget import Priority
from app.github.errors import Unavailable
from app.github.pages import PAGE_SIZE, Listing, Page, Pages, page_of
from app.github.payloads import File, JobPayload, RunPayload, Workflow
from app.github.transport import Call, Reply
from app.model.directory import Repo
from app.model.job import Feed, Job, Run, Status

SEARCH_CAP = 1000  # GitHub ends a filtered list of runs here, without saying so

Query = Mapping[str, str | int]
T = TypeVar("T")


class ListedRun(NamedTuple):
    run: Run
    repo: Repo  # as the run describes it
    created_at: float


def repo_names(repo: Repo) -> dict[str, str | int]:
    owner, _, name = repo.name.partition("/")
    return {"owner": owner, "repo": name}


class RepoReader:
    def __init__(
        self, caller: AsInstallation, pages: Pages, clock: Clock, repo: Repo, priority: Priority
    ) -> None:
        self.repo = repo
        self._caller = caller
        self._pages = pages
        self._clock = clock
        self._priority = priority

    async def runs(self, status: Status, resume: Query | None = None) -> Page[ListedRun]:
        return await self._runs(resume or {"status": status.value, "per_page": PAGE_SIZE})

    async def newest_runs(self) -> Page[ListedRun]:
        """Unfiltered, and so not from GitHub's search index, which can be stale."""
        return await self._runs({"per_page": 30})

    async def finished_runs(
        self, since: float, until: float, resume: Query | None = None
    ) -> Page[ListedRun]:
        created = f"{_timestamp(since)}..{_timestamp(until)}"
        return await self._runs(
            resume or {"status": "completed", "created": created, "per_page": 50}
        )

    async def run(self, run_id: int) -> ListedRun:
        page = await self._read(
            self._call("/actions/runs/{id}", id=run_id),
            lambda reply: Page([self._listed(reply.parse(RunPayload))]),
        )
        return page.items[0]

    async def jobs(
        self, run: Run, resume: Query | None = None, attempts: str = "latest"
    ) -> Page[Job]:
        def convert(job: JobPayload) -> Job:
            return job.to_job(run.repo_id, Feed.POLL, self._clock.now(), run.attempt)

        query = resume or {"filter": attempts, "per_page": PAGE_SIZE}
        return await self._read(
            self._call("/actions/runs/{id}/jobs", query, id=run.id),
            lambda reply: page_of(reply, Listing[JobPayload], convert),
        )

    async def job(self, job_id: int) -> Job:
        def parse(reply: Reply) -> Page[Job]:
            return Page(
                [reply.parse(JobPayload).to_job(self.repo.id, Feed.POLL, self._clock.now())]
            )

        return (await self._read(self._call("/actions/jobs/{id}", id=job_id), parse)).items[0]

    async def workflows(self) -> list[Workflow]:
        return await self._pages.whole(
            self._caller,
            self._call("/actions/workflows"),
            lambda reply: page_of(reply, Listing[Workflow], lambda workflow: workflow),
        )

    async def file(self, path: str) -> bytes:
        """From the default branch, which is where schedules run."""
        call = self._call("/contents/{+path}", needs="contents: read", path=path)
        try:
            return base64.b64decode((await self._caller.send(call)).parse(File).content)
        except binascii.Error as error:
            raise Unavailable(f"GitHub's copy of {path} was not understood: {error}.") from None

    async def _runs(self, query: Query) -> Page[ListedRun]:
        return await self._read(
            self._call("/actions/runs", query),
            lambda reply: page_of(reply, Listing[RunPayload], self._listed),
        )

    async def _read(self, call: Call, parse: Callable[[Reply], Page[T]]) -> Page[T]:
        read_again = self._priority is not Priority.HISTORY
        return await self._pages.one(self._caller, call, parse, keep=read_again)

    def _call(
        self,
        tail: str,
        query: Query | None = None,
        /,
        needs: str = "actions: read",
        **names: str | int,
    ) -> Call:
        path, names = "/repos/{owner}/{repo}" + tail, repo_names(self.repo) | names
        return Call("GET", path, names, query or {}, priority=self._priority, needs=needs)

    def _listed(self, payload: RunPayload) -> ListedRun:
        repo = payload.repository.to_repo(self._caller.id) if payload.repository else self.repo
        created_at = payload.created_at.timestamp() if payload.created_at else 0.0
        return ListedRun(payload.to_run(repo), repo, created_at)


def _timestamp(epoch: float) -> str:
    return datetime.fromtimestamp(max(epoch, 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
