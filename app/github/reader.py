"""Reads one repo's runs, jobs and workflows, at one priority."""

import base64
import binascii
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from app.clock import Clock
from app.github import payloads
from app.github.auth import AsInstallation
from app.github.budget import Priority
from app.github.errors import MissingPermission, NotFound, Unavailable
from app.github.pages import PAGE_SIZE, Listing, Page, Pages, page_of
from app.github.payloads import File, JobPayload, RunPayload, Workflow
from app.github.transport import Call, Reply
from app.model.directory import ForkPolicy, Repo
from app.model.job import Feed, Job, Run, Status

SEARCH_CAP = 1000  # GitHub silently ends a filtered list of runs after this many.

Query = Mapping[str, str | int]
T = TypeVar("T")


class ListedRun(NamedTuple):
    run: Run
    repo: Repo  # This is the repo as the run's payload describes it.
    created_at: float
    workflow: str | None
    conclusion: str | None
    # These are the pull requests' numbers. GitHub leaves out pull requests from forks.
    pull_requests: tuple[int, ...]

    @property
    def awaits_approval(self) -> bool:
        return self.conclusion == "action_required"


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
        """List runs without a filter, and so without GitHub's search index, which can be stale."""
        return await self._runs({"per_page": 30})

    async def finished_runs(
        self, since: float, until: float, resume: Query | None = None
    ) -> Page[ListedRun]:
        created = f"{_timestamp(since)}..{_timestamp(until)}"
        return await self._runs(
            resume or {"status": "completed", "created": created, "per_page": 50}
        )

    async def run(self, run_id: int) -> ListedRun:
        return self._listed(
            await self._one(self._call("/actions/runs/{id}", id=run_id), RunPayload)
        )

    async def pull_request_runs(self, number: int) -> list[ListedRun]:
        """Return the runs of a pull request's latest commit, newest first."""
        call = self._call("/pulls/{number}", needs=None, number=number)
        try:
            pull_request = await self._one(call, payloads.PullRequest)
        # A run also names its pull request, unless that comes from a fork.
        except (MissingPermission, NotFound):
            newest = await self._runs({"per_page": PAGE_SIZE})
            if runs := [each for each in newest.items if number in each.pull_requests]:
                return runs
            raise
        query: Query = {"head_sha": pull_request.head_sha, "per_page": PAGE_SIZE}
        return list((await self._runs(query)).items)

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

    async def failure_annotation(self, job_id: int) -> str | None:
        """Return GitHub's reason for failing a job. A job's id is also the id of its check run."""
        call = self._call("/check-runs/{id}/annotations", needs="checks: read", id=job_id)
        reply = await self._caller.send(call)
        annotations = filter(None, reply.parse_list(payloads.CheckAnnotation))
        return next((a.message for a in annotations if a.annotation_level == "failure"), None)

    async def fork_policy(self) -> ForkPolicy:
        name = "workflows-private-repos" if self.repo.private else "contributor-approval"
        call = self._call(f"/actions/permissions/fork-pr-{name}", needs="administration: read")
        began = self._clock.now()
        if self.repo.private:
            private = await self._one(call, payloads.PrivateForkSettings)
            return ForkPolicy(
                private.require_approval_for_fork_pr_workflows,
                began,
                forks_run=private.run_workflows_from_fork_pull_requests,
            )
        setting = (await self._one(call, payloads.PublicForkSettings)).approval_policy
        return ForkPolicy(setting == "all_external_contributors", began, setting)

    async def workflows(self) -> list[Workflow]:
        return await self._pages.whole(
            self._caller,
            self._call("/actions/workflows"),
            lambda reply: page_of(reply, Listing[Workflow], lambda workflow: workflow),
        )

    async def file(self, path: str) -> bytes:
        """Read a file from the default branch, which is where schedules run."""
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

    async def _one(self, call: Call, shape: type[T]) -> T:
        return (await self._read(call, lambda reply: Page([reply.parse(shape)]))).items[0]

    async def _read(self, call: Call, parse: Callable[[Reply], Page[T]]) -> Page[T]:
        read_again = self._priority is not Priority.HISTORY
        return await self._pages.one(self._caller, call, parse, keep=read_again)

    def _call(
        self,
        tail: str,
        query: Query | None = None,
        /,
        needs: str | None = "actions: read",
        **names: str | int,
    ) -> Call:
        path, names = "/repos/{owner}/{repo}" + tail, repo_names(self.repo) | names
        return Call("GET", path, names, query or {}, priority=self._priority, needs=needs)

    def _listed(self, payload: RunPayload) -> ListedRun:
        repo = payload.repository.to_repo(self._caller.id) if payload.repository else self.repo
        return ListedRun(
            payload.to_run(repo),
            repo,
            payloads.epoch(payload.created_at, 0),
            payload.name,
            payload.status if payload.status == "action_required" else payload.conclusion,
            tuple(each.number for each in payload.pull_requests or ()),
        )


def _timestamp(epoch: float) -> str:
    return datetime.fromtimestamp(max(epoch, 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
