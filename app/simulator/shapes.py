"""Renders the simulator's state as GitHub's JSON, with every field that its schema requires."""

import hashlib
import re
import time
import zlib
from collections.abc import Callable

from app.simulator.model import (
    Account,
    Json,
    SimApp,
    SimInstallation,
    SimJob,
    SimRepo,
    SimRun,
    SimRunner,
)
from app.simulator.steps import steps_of

LONG_AGO = "2024-01-01T00:00:00Z"
SENDER = Account(1, "developer", "User")
USER_LINKS = """events followers following gists organizations received_events repos starred
    subscriptions"""
REPO_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
    contributors deployments downloads events forks git_commits git_refs git_tags hooks
    issue_comment issue_events issues keys labels languages merges milestones notifications pulls
    releases stargazers statuses subscribers subscription tags teams trees"""
REPO_COUNTS = """forks forks_count open_issues open_issues_count size stargazers_count watchers
    watchers_count"""
REPO_FLAGS = "disabled has_discussions has_downloads has_issues has_pages has_projects has_wiki"
REPO_DETAILS: Json = {
    **dict.fromkeys(REPO_COUNTS.split(), 0),
    **dict.fromkeys(REPO_FLAGS.split(), False),
    **dict.fromkeys(["homepage", "language", "license", "mirror_url"]),
    **dict.fromkeys(["created_at", "updated_at", "pushed_at"], LONG_AGO),
    "default_branch": "main",
}


def iso(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def iso_or_none(moment: float | None) -> str | None:
    return None if moment is None else iso(moment)


def sha(of: object) -> str:
    return hashlib.sha256(str(of).encode()).hexdigest()[:40]


def links(base: str, names: str) -> Json:
    return {f"{name}_url": f"{base}/{name}" for name in names.split()}


def identity(kind: str, number: int) -> Json:
    return {"id": number, "node_id": f"{kind}_{number:x}"}


def repo_summary(repo: SimRepo) -> Json:
    return identity("R", repo.id) | {
        "name": repo.name,
        "full_name": repo.full_name,
        "private": repo.private,
    }


def workflow_name(repo: SimRepo, file: str) -> str:
    named = re.search(r"^name: *(.+)$", repo.workflows.get(file, ""), re.MULTILINE)
    return named[1].strip("\"' \r") if named else f".github/workflows/{file}"


def workflow_id(repo: SimRepo, file: str) -> int:
    return zlib.crc32(f"{repo.id}/{file}".encode())


def runner_shape(runner: SimRunner, *, hide_busy: bool = False) -> Json:
    return {
        "id": runner.id,
        "name": runner.name,
        "os": "unknown" if runner.connected_at is None else "Linux",
        "status": "online" if runner.online else "offline",
        "busy": runner.busy and not hide_busy,
        "ephemeral": runner.ephemeral,
        "runner_group_id": runner.group.id,
        "version": runner.version,
        "labels": [
            {"id": 0, "name": name, "type": "read-only" if runner.is_read_only(name) else "custom"}
            for name in runner.labels
        ],
    }


def _steps(job: SimJob, now: float) -> list[Json]:
    return [
        {
            "name": step.name,
            "number": number,
            "status": step.status,
            "conclusion": step.conclusion,
            "started_at": iso_or_none(step.started_at),
            "completed_at": iso_or_none(step.completed_at),
        }
        for number, step in enumerate(steps_of(job, now), 1)
    ]


def _job_runner(job: SimJob) -> Json:
    """Return a job's runner fields. GitHub shows no runner as nulls, or as zeros and blanks."""
    keys = "runner_id", "runner_name", "runner_group_id", "runner_group_name"
    values: tuple[object, ...] = (None,) * 4
    if runner := job.runner:
        values = runner.id, runner.name, runner.group.id, runner.group.name
    elif job.started_at is not None:
        values = job.id % 10**9, f"GitHub Actions {job.id % 10**9}", 0, "GitHub Actions"
    elif job.conclusion == "cancelled":
        values = 0, "", 0, ""
    return dict(zip(keys, values, strict=True))


class Shapes:
    """Renders the objects whose JSON holds URLs, and so depends on the simulator's address."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.web = "http://127.0.0.1"
        self._now = now
        self._minimal_repos: dict[tuple[object, ...], Json] = {}

    @property
    def api(self) -> str:
        return f"{self.web}/api/v3"

    def user(self, account: Account) -> Json:
        url = f"{self.api}/users/{account.login}"
        return identity("U", account.id) | {
            "login": account.login,
            "type": account.type,
            "url": url,
            "html_url": f"{self.web}/{account.login}",
            "gravatar_id": "",
            "site_admin": False,
            **links(url, f"avatar {USER_LINKS}"),
        }

    def organization(self, account: Account) -> Json:
        url = f"{self.api}/orgs/{account.login}"
        return identity("O", account.id) | {
            "login": account.login,
            "url": url,
            "description": None,
            **links(url, "avatar events hooks issues members public_members repos"),
        }

    def app(self, app: SimApp) -> Json:
        return identity("A", app.id) | {
            "slug": app.slug,
            "name": app.name,
            "client_id": app.client_id,
            "owner": self.user(app.owner),
            "description": None,
            "external_url": self.web,
            "html_url": f"{self.web}/github-apps/{app.slug}",
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
            "permissions": app.permissions,
            "events": app.events,
        }

    def installation(self, installation: SimInstallation, app: SimApp) -> Json:
        account, suspended_at = installation.account, installation.suspended_at
        return {
            "id": installation.id,
            "account": self.user(account),
            "app_id": app.id,
            "app_slug": app.slug,
            "target_id": account.id,
            "target_type": account.type,
            "repository_selection": installation.selection,
            "permissions": installation.permissions,
            "events": app.events,
            "single_file_name": None,
            "access_tokens_url": f"{self.api}/app/installations/{installation.id}/access_tokens",
            "repositories_url": f"{self.api}/installation/repositories",
            "html_url": f"{self.web}/settings/installations/{installation.id}",
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
            "suspended_at": iso_or_none(suspended_at),
            "suspended_by": None if suspended_at is None else self.user(SENDER),
        }

    def minimal_repo(self, repo: SimRepo) -> Json:
        key = repo.id, repo.full_name, repo.private
        if key not in self._minimal_repos:
            url = f"{self.api}/repos/{repo.full_name}"
            self._minimal_repos[key] = repo_summary(repo) | {
                "owner": self.user(repo.owner),
                "description": None,
                "fork": repo.fork,
                "url": url,
                "html_url": f"{self.web}/{repo.full_name}",
                **links(url, REPO_LINKS),
            }
        return self._minimal_repos[key]

    def repo(self, repo: SimRepo) -> Json:
        git = f"{self.web}/{repo.full_name}.git"
        return {
            **self.minimal_repo(repo),
            **REPO_DETAILS,
            **dict.fromkeys(["clone_url", "git_url", "ssh_url", "svn_url"], git),
            "pushed_at": iso_or_none(repo.pushed_at) or LONG_AGO,
            "open_issues_count": repo.open_issues,
            "archived": repo.archived,
            "visibility": "private" if repo.private else "public",
        }

    def workflow(self, repo: SimRepo, file: str) -> Json:
        number = workflow_id(repo, file)
        page = f"{self.web}/{repo.full_name}/actions/workflows/{file}"
        return identity("W", number) | {
            "name": workflow_name(repo, file),
            "path": f".github/workflows/{file}",
            "state": "active",
            "url": f"{self.api}/repos/{repo.full_name}/actions/workflows/{number}",
            "html_url": page,
            "badge_url": f"{page}/badge.svg",
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
        }

    def run(self, run: SimRun) -> Json:
        repo, sender = run.repo, self.user(SENDER)
        url = f"{self.api}/repos/{repo.full_name}/actions/runs/{run.id}"
        author = {"name": SENDER.login, "email": "developer@example.com"}
        # GitHub shows a `workflow_run` run as the base repo's, even if a fork's run triggered it.
        head_repo = repo if run.event == "workflow_run" else run.head_repo
        return identity("WFR", run.id) | {
            "name": workflow_name(repo, run.workflow),
            "display_title": f"Change {run.number}",
            "path": f".github/workflows/{run.workflow}",
            "workflow_id": workflow_id(repo, run.workflow),
            "event": run.event,
            "status": run.status,
            "conclusion": run.conclusion,
            "run_number": run.number,
            "run_attempt": run.attempt,
            "head_branch": run.branch,
            "head_sha": sha(run.id),
            "created_at": iso(run.created_at),
            "updated_at": iso(run.statuses[-1][0]),
            "run_started_at": iso(run.started_at),
            "check_suite_id": run.id,
            "check_suite_node_id": f"CS_{run.id:x}",
            "url": url,
            "html_url": f"{self.web}/{repo.full_name}/actions/runs/{run.id}",
            "previous_attempt_url": f"{url}/attempts/{run.attempt - 1}"
            if run.attempt > 1
            else None,
            **links(url, "artifacts cancel check_suite jobs logs rerun workflow"),
            "pull_requests": self._pull_requests(run),
            "actor": sender,
            "triggering_actor": sender,
            "repository": self.minimal_repo(repo),
            "head_repository": self.minimal_repo(head_repo),
            "head_commit": {
                "id": sha(run.id),
                "tree_id": sha(-run.id),
                "message": f"Change {run.number}",
                "timestamp": iso(run.created_at),
                "author": author,
                "committer": author,
            },
        }

    def pull_request(self, run: SimRun) -> Json:
        """Return the pull request of a `pull_request` run, which shares the run's number."""

        def side(repo: SimRepo, ref: str, commit: str) -> Json:
            named = {"id": repo.id, "name": repo.name, "url": self.minimal_repo(repo)["url"]}
            return {"ref": ref, "sha": commit, "repo": named}

        return {
            "id": run.id,
            "number": run.number,
            "url": f"{self.api}/repos/{run.repo.full_name}/pulls/{run.number}",
            "head": side(run.head_repo, run.branch, sha(run.id)),
            "base": side(run.repo, "main", sha(run.repo.id)),
        }

    def _pull_requests(self, run: SimRun) -> list[Json]:
        listed = run.event.startswith("pull_request") and run.head_repo is run.repo
        return [self.pull_request(run)] if listed else []

    def job(self, job: SimJob) -> Json:
        run, repo = job.run, job.repo
        base = f"{self.api}/repos/{repo.full_name}"
        return identity("CR", job.id) | {
            "run_id": run.id,
            "run_attempt": job.attempt,
            "name": job.name,
            "workflow_name": workflow_name(repo, run.workflow),
            "head_branch": run.branch,
            "head_sha": sha(run.id),
            "status": job.status,
            "conclusion": job.conclusion,
            "created_at": iso(job.created_at),
            "started_at": iso(job.started_at or job.completed_at or job.created_at),
            "completed_at": iso_or_none(job.completed_at),
            "labels": job.labels,
            "steps": _steps(job, self._now()),
            **_job_runner(job),
            "url": f"{base}/actions/jobs/{job.id}",
            "run_url": f"{base}/actions/runs/{run.id}",
            "check_run_url": f"{base}/check-runs/{job.id}",
            "html_url": f"{self.web}/{repo.full_name}/actions/runs/{run.id}/job/{job.id}",
        }
