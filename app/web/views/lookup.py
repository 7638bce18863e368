"""Finds what a pasted id or address names: a job, a run, or the runs of a pull request."""

from dataclasses import dataclass

from aiohttp import web

from app.github.errors import GitHubError, NotFound
from app.model.directory import Repo
from app.status.references import PastedIds, reference_in
from app.status.runs import RunWithoutJobs, explain, read_runs
from app.store.overview import job_ids_of_run
from app.web.services import Services
from app.web.views.jobs import Jobs, JobView


@dataclass(frozen=True)
class Matches:
    jobs: list[JobView]
    runs: list[RunWithoutJobs]
    asked_github: bool = False


async def look_up(services: Services, text: str) -> Matches:
    if (wanted := reference_in(text)) is None:
        raise web.HTTPBadRequest(
            text="Give a job's id, or the address of a job, a run or a pull request on GitHub."
        )
    jobs = await Jobs.settled(services)
    if wanted.job_id is not None and (job := await services.demand.work.job(wanted.job_id)):
        return Matches([await jobs.detailed(job)], [])
    if wanted.run_id is not None and (found := await _of_run(services, jobs, wanted.run_id)):
        return Matches(found, [])
    repo = _repo_of(services, wanted)
    what = f"run {wanted.run_id}" if wanted.run_id else f"pull request {wanted.pull_request}"
    try:
        runs = await read_runs(services.github, repo, wanted.run_id, wanted.pull_request)
    except NotFound:
        raise web.HTTPNotFound(text=f"GitHub shows the App no {what} in {repo.name}.") from None
    except GitHubError as error:
        raise web.HTTPBadGateway(text=f"GitHub could not look up {what}. {error}") from None
    if not runs:
        raise web.HTTPNotFound(text=f"The latest commit of {what} has started no workflow run.")
    matches, watched = Matches([], [], asked_github=True), repo.id in services.demand.repos.coverage
    for listed in runs:
        if found := await _of_run(services, jobs, listed.run.id):
            matches.jobs.extend(found)
        else:
            matches.runs.append(explain(listed, repo, services.settings.current, watched))
    return matches


async def _of_run(services: Services, jobs: Jobs, run_id: int) -> list[JobView]:
    ids = await job_ids_of_run(services.database, run_id)
    found = [job for id in ids if (job := await services.demand.work.job(id))]
    return [await jobs.detailed(job) for job in sorted(found, key=jobs.rank)]


def _repo_of(services: Services, wanted: PastedIds) -> Repo:
    directory = services.demand.repos.directory
    run = services.demand.work.runs.get(wanted.run_id or 0)
    if run and run.repo_id in directory.repos:
        return directory.repos[run.repo_id]
    if wanted.repo is None:
        what = f"job {wanted.job_id}" if wanted.job_id is not None else f"run {wanted.run_id}"
        raise web.HTTPNotFound(
            text=f"Stablehand has not seen {what}. Give its run's whole address to look it up on "
            "GitHub. A job behind `needs:` appears only once it is released."
        )
    if target := directory.target_named(wanted.repo):
        return directory.repos[target.id]
    raise web.HTTPNotFound(text=f"The App is not installed on {wanted.repo}.")
