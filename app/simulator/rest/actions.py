"""Serves runs and jobs.

A filtered listing stops at 1,000 results, and a fault can make it stale.
"""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from app.simulator.model import Json, RefusalError, SimRun, found
from app.simulator.rest.calls import REPO, RestCall, Routes
from app.simulator.shapes import SENDER, sha

routes = Routes()
RUN = f"{REPO}/actions/runs/{{run_id}}"
FILTERS = {"status", "created", "actor", "branch", "event", "head_sha", "check_suite_id"}
STATUSES = {"queued", "in_progress", "waiting", "pending", "requested", "completed"}
SEARCH_CAP = 1000
COUNT_CAP = 2500


def _span(text: str) -> tuple[float, float]:
    """Return the first and last second that a date or a time stands for."""
    if text == "*":
        return -math.inf, math.inf
    try:
        moment = datetime.fromisoformat(text)
        if " " in text:  # The client left a plus sign unescaped.
            raise ValueError(text)
    except ValueError:
        raise RefusalError(422, f"{text!r} is not a recognized date or time.") from None
    first = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return first, first if "T" in text else first + 86399


def created_range(query: str) -> tuple[float, float]:
    if ".." in query:
        start, _, end = query.partition("..")
        return _span(start)[0], _span(end)[1]
    operator = found(re.match(r"[<>]=?|", query))[0]
    first, last = _span(query.removeprefix(operator))
    return {
        "": (first, last),
        ">=": (first, math.inf),
        ">": (last + 1, math.inf),
        "<=": (-math.inf, last),
        "<": (-math.inf, first - 1),
    }[operator]


def _with_status(call: RestCall, status: str | None) -> Iterable[SimRun]:
    repo, lag = call.repo, call.sim.faults.listing_lag
    if status is not None and status not in STATUSES:
        return (run for run in repo.runs_by_status["completed"] if run.conclusion == status)
    if lag:
        then = ((run, run.status_at(call.sim.now() - lag)) for run in repo.runs)
        return (run for run, was in then if was and status in {was, None})
    return repo.runs_by_status[status] if status else repo.runs


def _matches(run: SimRun, wanted: dict[str, str]) -> bool:
    facts = {
        "actor": SENDER.login,
        "branch": run.branch,
        "event": run.event,
        "head_sha": sha(run.id),
        "check_suite_id": str(run.id),
    }
    return wanted.items() <= facts.items()


def _search(call: RestCall, filters: dict[str, str]) -> list[SimRun]:
    first, last = created_range(filters.pop("created", "*"))
    runs = [
        run
        for run in _with_status(call, filters.pop("status", None))
        if first <= int(run.created_at) <= last and (not filters or _matches(run, filters))
    ]
    runs.sort(key=lambda run: (run.created_at, run.id), reverse=True)
    return [run for run in runs if not call.sim.faults.omits_from_listing()]


@routes.on("GET", f"{REPO}/actions/runs", "actions:read")
def list_runs(call: RestCall) -> Json:
    filters = {key: value for key, value in call.url.query.items() if key in FILTERS}
    if not filters:
        return call.listing("workflow_runs", call.repo.runs[::-1], call.sim.shapes.run)
    status, runs = filters.get("status"), _search(call, filters)
    listing = call.listing("workflow_runs", runs[:SEARCH_CAP], call.sim.shapes.run)
    for shape in listing["workflow_runs"]:
        # GitHub's search index lags behind the run.
        if status in STATUSES and shape["status"] != status:
            shape.update(status=status, conclusion=None)
    return listing | {"total_count": min(len(runs), COUNT_CAP)}


def _run(call: RestCall) -> SimRun:
    run = found(call.sim.runs.by_id.get(call.number("run_id")))
    return found(run if run.repo is call.repo else None)


@routes.on("GET", RUN, "actions:read")
def get_run(call: RestCall) -> Json:
    return call.sim.shapes.run(_run(call))


@routes.on("GET", f"{RUN}/jobs", "actions:read")
def list_jobs(call: RestCall) -> Json:
    attempts = _run(call).attempts
    chosen = attempts if call.url.query.get("filter") == "all" else attempts[-1:]
    return call.listing("jobs", [job for jobs in chosen for job in jobs], call.sim.shapes.job)


@routes.on("GET", f"{RUN}/attempts/{{attempt_number}}/jobs", "actions:read")
def list_attempt_jobs(call: RestCall) -> Json:
    jobs = dict(enumerate(_run(call).attempts, 1)).get(call.number("attempt_number"))
    return call.listing("jobs", found(jobs), call.sim.shapes.job)


@routes.on("GET", f"{RUN}/pending_deployments", "actions:read")
def list_pending_deployments(call: RestCall) -> list[Json]:
    names = {job.spec.environment or "" for job in _run(call).jobs if job.status == "waiting"}
    return [
        {
            "environment": {"id": number, "name": name},
            "wait_timer": 0,
            "wait_timer_started_at": None,
            "current_user_can_approve": False,
            "reviewers": [],
        }
        for number, name in enumerate(sorted(names), 1)
    ]


@routes.on("GET", f"{REPO}/actions/jobs/{{job_id}}", "actions:read")
def get_job(call: RestCall) -> Json:
    job = found(call.sim.runs.jobs.get(call.number("job_id")))
    return call.sim.shapes.job(found(job if job.repo is call.repo else None))


@routes.on("GET", f"{REPO}/check-runs/{{check_run_id}}/annotations", "checks:read")
def list_annotations(call: RestCall) -> list[Json]:
    job = found(call.sim.runs.jobs.get(call.number("check_run_id")))
    annotation = {
        "path": ".github",
        "annotation_level": "failure",
        "message": found(job if job.repo is call.repo else None).annotation,
        "blob_href": f"{call.sim.web_url}/{call.repo.full_name}/blob/{sha(job.run.id)}/.github",
        **dict.fromkeys(["start_line", "end_line"], 1),
        **dict.fromkeys(["start_column", "end_column", "title", "raw_details"]),
    }
    return [annotation] if job.annotation else []


@routes.on("GET", f"{REPO}/pulls/{{pull_number}}", "contents:read")
def get_pull_request(call: RestCall) -> Json:
    runs = {run.number: run for run in call.repo.runs if run.event.startswith("pull_request")}
    return call.sim.shapes.pull_request(found(runs.get(call.number("pull_number"))))
