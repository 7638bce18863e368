"""Builds the variables, the steps and the event that a runner is given with its job."""

from app.simulator.model import ActionStep, Json, SimJob, SimRun
from app.simulator.shapes import SENDER, Shapes, sha, workflow_name


def job_message(job: SimJob, shapes: Shapes) -> Json:
    return {
        "name": job.name,
        "script": job.spec.script,
        "repo": job.repo.name,
        "env": {f"GITHUB_{key}": str(value) for key, value in _variables(job, shapes).items()},
        "event": _event(job.run, shapes),
        "uses": [_step(step, shapes) for step in job.spec.uses],
        # Actions get these variables, and scripts and hooks do not.
        "action_env": {
            "ACTIONS_RUNTIME_TOKEN": job.token,
            "ACTIONS_RESULTS_URL": f"{shapes.web}/",
            "ACTIONS_CACHE_URL": f"{shapes.web}/",
            "ACTIONS_CACHE_SERVICE_V2": "True",
        },
    }


def _step(step: ActionStep, shapes: Shapes) -> Json:
    action = step.action
    inputs = {f"INPUT_{name.upper()}": value for name, value in step.inputs.items()}
    return {
        "name": action.name,
        "sha": action.sha,
        "url": f"{shapes.web}/_actions/{action.name}/archive/{action.sha}.tar.gz",
        "main": step.main,
        "env": {**step.env, **inputs, "GITHUB_ACTION_REPOSITORY": action.name},
    }


def _is_pull_request(run: SimRun) -> bool:
    return run.event.startswith("pull_request")


def _variables(job: SimJob, shapes: Shapes) -> Json:
    run, repo = job.run, job.repo
    merging = run.event == "pull_request"
    ref = f"refs/pull/{run.number}/merge" if merging else f"refs/heads/{run.branch}"
    return {
        "REPOSITORY": repo.full_name,
        "REPOSITORY_ID": repo.id,
        "REPOSITORY_OWNER": repo.owner.login,
        "REPOSITORY_OWNER_ID": repo.owner.id,
        "RUN_ID": run.id,
        "RUN_NUMBER": run.number,
        "RUN_ATTEMPT": job.attempt,
        "JOB": job.spec.name,
        "WORKFLOW": workflow_name(repo, run.workflow),
        "WORKFLOW_REF": f"{repo.full_name}/.github/workflows/{run.workflow}@{ref}",
        "WORKFLOW_SHA": sha(run.id),
        "EVENT_NAME": run.event,
        "ACTOR": SENDER.login,
        "ACTOR_ID": SENDER.id,
        "TRIGGERING_ACTOR": SENDER.login,
        "REF": ref,
        "REF_NAME": ref.split("/", 2)[2],
        "REF_TYPE": "branch",
        "REF_PROTECTED": "false",
        "HEAD_REF": run.branch if _is_pull_request(run) else "",
        "BASE_REF": "main" if _is_pull_request(run) else "",
        "SHA": sha(run.id),
        "SERVER_URL": shapes.web,
        "API_URL": shapes.api,
        "GRAPHQL_URL": f"{shapes.web}/api/graphql",
    }


def _event(run: SimRun, shapes: Shapes) -> Json:
    event: Json = {"repository": shapes.repo(run.repo), "sender": shapes.user(SENDER)}
    if run.event == "workflow_run":
        trigger = shapes.run(run) | {"head_repository": shapes.minimal_repo(run.head_repo)}
        return event | {"action": "completed", "workflow_run": trigger}
    if not _is_pull_request(run):
        return event | {"ref": f"refs/heads/{run.branch}"}
    pull_request = {
        "number": run.number,
        "title": f"Change {run.number}",
        "body": None,
        "user": shapes.user(run.head_repo.owner),
        "base": {"ref": "main", "sha": sha(run.repo.id), "repo": shapes.repo(run.repo)},
        "head": {"ref": run.branch, "sha": sha(run.id), "repo": shapes.repo(run.head_repo)},
    }
    return event | {"action": "opened", "number": run.number, "pull_request": pull_request}
