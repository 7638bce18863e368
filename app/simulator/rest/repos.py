"""Serves repos, their workflows, and the text of their workflow files."""

import base64

from app.simulator.model import Json, found
from app.simulator.rest.calls import REPO, RestCall, Routes
from app.simulator.shapes import sha

routes = Routes()
FOLDER = ".github/workflows"


@routes.on("GET", "/installation/repositories", "metadata:read")
def list_repos(call: RestCall) -> Json:
    token = found(call.token)
    repos = [repo for repo in call.sim.repos.values() if token.sees(repo)]
    listing = call.listing("repositories", repos, call.sim.shapes.repo)
    return listing | {"repository_selection": token.installation.selection}


@routes.on("GET", REPO, "metadata:read")
def get_repo(call: RestCall) -> Json:
    return call.sim.shapes.repo(call.repo) | {"network_count": 0, "subscribers_count": 0}


@routes.on("GET", f"{REPO}/actions/workflows", "actions:read")
def list_workflows(call: RestCall) -> Json:
    files = list(call.repo.workflows)
    return call.listing("workflows", files, lambda file: call.sim.shapes.workflow(call.repo, file))


@routes.on("GET", f"{REPO}/actions/permissions/fork-pr-contributor-approval", "administration:read")
def get_approval_policy(call: RestCall) -> Json:
    return {"approval_policy": found(None if call.repo.private else call.repo).approval_policy}


@routes.on(
    "GET", f"{REPO}/actions/permissions/fork-pr-workflows-private-repos", "administration:read"
)
def get_private_fork_settings(call: RestCall) -> Json:
    return {
        "run_workflows_from_fork_pull_requests": True,
        "require_approval_for_fork_pr_workflows": (
            found(call.repo if call.repo.private else None).approves_private_forks
        ),
        "send_secrets_and_variables": False,
        "send_write_tokens_to_workflows": False,
    }


def _entry(call: RestCall, file: str) -> Json:
    text, path = call.repo.workflows[file], f"{FOLDER}/{file}"
    url = f"{call.sim.api_url}/repos/{call.repo.full_name}/contents/{path}"
    return {
        "type": "file",
        "name": file,
        "path": path,
        "sha": sha(text),
        "size": len(text.encode()),
        "url": url,
        **dict.fromkeys(["git_url", "html_url", "download_url"]),
        "_links": {"self": url, "git": None, "html": None},
    }


@routes.on("GET", f"{REPO}/contents/{{path}}", "contents:read")
def get_contents(call: RestCall) -> Json | list[Json] | str:
    if call.params["path"] == FOLDER and call.repo.workflows:
        return [_entry(call, file) for file in call.repo.workflows]
    folder, _, file = call.params["path"].rpartition("/")
    text = found(call.repo.workflows.get(file) if folder == FOLDER else None)
    if ".raw" in call.accept:
        return text
    content = base64.encodebytes(text.encode()).decode()
    return _entry(call, file) | {"encoding": "base64", "content": content}
