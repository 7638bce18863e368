"""Asks GitHub what a run waits for while the run has no jobs yet."""

import asyncio
from dataclasses import dataclass

from app.github.budget import Priority
from app.github.client import GitHub
from app.github.errors import Unavailable
from app.github.reader import ListedRun
from app.model.directory import Repo
from app.model.job import Status
from app.planner.result import Cause
from app.settings import Settings
from app.status.links import repo_url

TIMEOUT = 15.0


@dataclass(frozen=True)
class RunWithoutJobs:
    id: int
    repo: str
    workflow: str | None
    cause: Cause | None  # This is None once the run has ended.
    detail: str
    next_step: str
    url: str


async def read_runs(
    github: GitHub, repo: Repo, run_id: int | None, pull_request: int | None
) -> list[ListedRun]:
    reader = github.reader(repo, Priority.UNBLOCK)
    try:
        async with asyncio.timeout(TIMEOUT):
            if pull_request is not None:
                return await reader.pull_request_runs(pull_request)
            return [await reader.run(run_id or 0)]
    except TimeoutError:
        raise Unavailable("GitHub did not answer in time.") from None


def explain(listed: ListedRun, repo: Repo, settings: Settings, watched: bool) -> RunWithoutJobs:
    url = f"{repo_url(settings, repo)}/actions/runs/{listed.run.id}"
    return RunWithoutJobs(listed.run.id, repo.name, listed.workflow, *_why(listed, watched), url)


def _why(listed: ListedRun, watched: bool) -> tuple[Cause | None, str, str]:
    if listed.awaits_approval:
        detail = "The run waits for a maintainer's approval, and has no jobs until then."
        return Cause.GATED, detail, "Review its changes, and approve the run on GitHub."
    if listed.run.status is Status.PENDING:
        detail = "The run waits for another run in its concurrency group."
        return Cause.GATED, detail, "Let that run finish, or cancel it."
    if listed.run.status is Status.COMPLETED:
        detail = f"The run has ended ({listed.conclusion}), and none of its jobs is on record here."
        return None, detail, "Its page on GitHub says more."
    if not watched:
        detail = "No pool or runner serves its repo, so its jobs are not read."
        return Cause.UNSERVED, detail, "If it needs one of our runners, add a pool for it."
    return Cause.UNKNOWN, "None of its jobs has been seen yet.", "Look again in a moment."
