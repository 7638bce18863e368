"""Builds links to GitHub from ids and names. A payload's own URLs are never trusted."""

from urllib.parse import quote

from app.model.directory import Installation, Repo, RepoDirectory
from app.model.job import Job
from app.settings import Settings


def repo_url(settings: Settings, repo: Repo) -> str:
    return f"{settings.github.url}/{quote(repo.name)}"


def job_url(settings: Settings, directory: RepoDirectory, job: Job) -> str | None:
    repo = directory.repos.get(job.repo_id)
    return f"{repo_url(settings, repo)}/actions/runs/{job.run_id}/job/{job.id}" if repo else None


def installation_url(settings: Settings, installation: Installation) -> str:
    owner = f"/organizations/{quote(installation.account, '')}" if installation.is_org else ""
    return f"{settings.github.url}{owner}/settings/installations/{installation.id}"
