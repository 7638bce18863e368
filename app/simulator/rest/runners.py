"""Serves the runners of a repo or an organization, runner groups, and the list of downloads."""

from collections.abc import Callable

from app.simulator.auth import LIFETIME
from app.simulator.model import Json, RefusalError, SimRunner, SimRunnerGroup, found
from app.simulator.rest.calls import ORG, REPO, Handler, RestCall, Routes
from app.simulator.runners import groups_of
from app.simulator.shapes import iso, iso_or_none, runner_shape

routes = Routes()
GROUPS = f"{ORG}/actions/runner-groups"
ORG_RUNNERS = "organization_self_hosted_runners"


def on_both(method: str, path: str, status: int = 200) -> Callable[[Handler], Handler]:
    level = "read" if method == "GET" else "write"
    for_repo = routes.on(method, f"{REPO}/actions/runners{path}", f"administration:{level}", status)
    for_org = routes.on(method, f"{ORG}/actions/runners{path}", f"{ORG_RUNNERS}:{level}", status)
    return lambda handler: for_repo(for_org(handler))


def _shape(call: RestCall, runner: SimRunner) -> Json:
    return runner_shape(runner, hide_busy=call.sim.faults.hide_busy)


@on_both("GET", "")
def list_runners(call: RestCall) -> Json:
    name = call.url.query.get("name")
    runners = [runner for runner in call.target.runners.values() if name in {None, runner.name}]
    return call.listing("runners", runners, lambda runner: _shape(call, runner))


@on_both("GET", "/downloads")
def list_downloads(call: RestCall) -> list[Json]:
    return call.sim.releases.listing()


@on_both("GET", "/deprecations/{version}")
def get_deprecation(call: RestCall) -> Json:
    version = call.params["version"]
    releases = call.sim.releases
    ends = iso_or_none((releases.cut_offs | releases.deprecated).get(version))
    return {"runner_version": version, "runtime_deprecates_at": ends}


@routes.on("GET", "/repos/actions/runner/releases/tags/{tag}", "metadata:read")
def get_release(call: RestCall) -> Json:
    tag = call.params["tag"]
    return {"tag_name": tag, "body": call.sim.releases.notes(tag.removeprefix("v"))}


@on_both("POST", "/generate-jitconfig", 201)
def generate_jitconfig(call: RestCall) -> Json:
    match call.fields:
        case {"name": str(name), "runner_group_id": int(group_id), "labels": list(labels)} if (
            name and 1 <= len(labels) <= 100 and all(isinstance(x, str) and x for x in labels)
        ):
            group = found(groups_of(call.target).get(group_id))
        case _:
            raise RefusalError(422, "Invalid request: give name, runner_group_id and 1-100 labels.")
    call.sim.limits.admit_runner(call.target)
    runners = call.sim.runners
    found(None if group.inherited else group)
    runner = runners.register(call.target, name, labels, group=group)
    if runners.pretend_after is not None:
        call.sim.timers.after(runners.pretend_after, lambda: runners.pretend(runner))
    config = call.sim.broker.jit_config(runner, call.fields.get("work_folder", "_work"))
    return {"runner": _shape(call, runner), "encoded_jit_config": config}


def _runner_token(call: RestCall, purpose: str) -> Json:
    token = call.sim.auth.issue_runner_token(purpose, call.target)
    return {"token": token, "expires_at": iso(call.sim.now() + LIFETIME)}


@on_both("POST", "/registration-token", 201)
def create_registration_token(call: RestCall) -> Json:
    return _runner_token(call, "register")


@on_both("POST", "/remove-token", 201)
def create_remove_token(call: RestCall) -> Json:
    return _runner_token(call, "remove")


def _runner(call: RestCall) -> SimRunner:
    return found(call.target.runners.get(call.number("runner_id")))


@on_both("GET", "/{runner_id}")
def get_runner(call: RestCall) -> Json:
    return _shape(call, _runner(call))


@on_both("DELETE", "/{runner_id}", 204)
def delete_runner(call: RestCall) -> None:
    call.sim.runners.delete(_runner(call))


def _relabelled(call: RestCall, labels: list[str]) -> Json:
    runner = _runner(call)
    runner.labels = labels
    call.sim.runners.dispatch()
    return {"total_count": len(labels), "labels": _shape(call, runner)["labels"]}


@on_both("DELETE", "/{runner_id}/labels")
def remove_custom_labels(call: RestCall) -> Json:
    runner = _runner(call)
    return _relabelled(call, list(filter(runner.is_read_only, runner.labels)))


@on_both("POST", "/{runner_id}/labels")
def add_custom_labels(call: RestCall) -> Json:
    runner = _runner(call)
    match call.fields:
        case {"labels": list(labels)} if labels and not any(map(runner.is_read_only, labels)):
            return _relabelled(call, list(dict.fromkeys([*runner.labels, *labels])))
    raise RefusalError(422, "Invalid request: give 1-100 custom labels.")


def _group_shape(call: RestCall, group: SimRunnerGroup) -> Json:
    url = f"{call.sim.api_url}/orgs/{call.org.login}/actions/runner-groups/{group.id}"
    return {
        "id": group.id,
        "name": group.name,
        "visibility": group.visibility,
        "default": group.name == "Default",
        "inherited": group.inherited,
        "allows_public_repositories": group.allows_public_repositories,
        "restricted_to_workflows": group.workflows is not None,
        "selected_workflows": group.workflows or [],
        "runners_url": f"{url}/runners",
    }


@routes.on("GET", GROUPS, f"{ORG_RUNNERS}:read")
def list_groups(call: RestCall) -> Json:
    groups = list(call.org.groups.values())
    if name := call.url.query.get("visible_to_repository"):
        repo = found(call.sim.repo_names.get(f"{call.org.login}/{name.split('/')[-1]}".lower()))
        groups = [group for group in groups if group.admits(repo)]
    return call.listing("runner_groups", groups, lambda group: _group_shape(call, group))


@routes.on("GET", f"{GROUPS}/{{runner_group_id}}/repositories", f"{ORG_RUNNERS}:read")
def list_group_repos(call: RestCall) -> Json:
    group = found(call.org.groups.get(call.number("runner_group_id")))
    found(None if group.inherited else group)
    return call.listing("repositories", group.repos, call.sim.shapes.minimal_repo)
