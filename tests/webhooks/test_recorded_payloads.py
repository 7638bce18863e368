"""Payloads recorded from the real GitHub, each replayed into an empty store."""

import json

import pytest

from app.model import membership
from app.model.directory import Installation, Repo, RepoDirectory
from tests.support.needs import CORPUS, corpus
from webhooks import replay

NAMES = [str(path.relative_to(CORPUS)) for path in sorted(CORPUS.glob("webhooks/*/*.json"))]


async def check_workflow_job(feeds, payload):
    raw, job = payload["workflow_job"], await feeds.demand.work.job(payload["workflow_job"]["id"])
    assert (job.status, job.conclusion) == (raw["status"], raw["conclusion"])
    assert (list(job.labels), job.name, job.run_id) == (raw["labels"], raw["name"], raw["run_id"])
    assert (
        (job.started_at is None)
        == (job.runner_name is None)
        == (job.status in ("queued", "waiting"))
    )
    assert (job.id in feeds.queued) == (raw["status"] == "queued")
    await check_repository(feeds, payload)


async def check_workflow_run(feeds, payload):
    raw = payload["workflow_run"]
    job = {"id": 1, "run_id": raw["id"], "status": "queued", "labels": ["build"]}
    await feeds.post("workflow_job", payload | {"workflow_job": job})
    if raw["status"] == "completed":
        assert (await feeds.demand.work.job(1)).conclusion == "run_ended"
    else:
        assert feeds.demand.work.runs[raw["id"]].event == raw["event"]


async def check_repository(feeds, payload):
    raw, repo = (
        payload["repository"],
        feeds.demand.repos.directory.repos[payload["repository"]["id"]],
    )
    assert (repo.name, repo.private) == (raw["full_name"], raw["private"])
    assert repo.installation_id == payload.get("installation", {}).get("id")


async def check_installation(feeds, payload):
    raw, directory = payload["installation"], feeds.demand.repos.directory
    gone = payload["action"] in ("deleted", "removed")
    for repo in named_repos(payload):
        assert membership.reachable(directory, directory.repos[repo["id"]]) != gone
    if payload["action"] == "deleted":
        assert not directory.installations
    else:
        stored = directory.installations[raw["id"]]
        assert (stored.account, stored.permissions) == (raw["account"]["login"], raw["permissions"])
        assert stored.suspended == (payload["action"] == "suspend")


async def check_ping(feeds, payload):
    assert not feeds.demand.repos.directory.repos and feeds.demand.feeds.health.last_delivery_at


def named_repos(payload):
    keys = ("repositories", "repositories_added", "repositories_removed")
    return [repo for key in keys for repo in payload.get(key, [])]


CHECKS = {
    "workflow_job": check_workflow_job,
    "workflow_run": check_workflow_run,
    "repository": check_repository,
    "installation": check_installation,
    "installation_repositories": check_installation,
    "ping": check_ping,
}


@pytest.mark.parametrize("name", NAMES or ["webhooks"])
async def test_a_recorded_payload_is_stored_rightly(stopped, name):
    path = corpus(name)
    feeds, payload = await stopped.start(poller=False), json.loads(path.read_text())
    if payload.get("action") in ("deleted", "removed"):
        id = payload["installation"]["id"]
        repos = {
            repo["id"]: Repo(repo["id"], repo["full_name"], id) for repo in named_repos(payload)
        }
        await feeds.demand.repos.revise(
            lambda _: RepoDirectory({id: Installation(id, "before")}, repos)
        )
    sending = replay.send(feeds.url, feeds.settings.credentials.webhook_secret, replay.load([path]))
    ((delivery, status, _),) = [reply async for reply in sending]
    assert (delivery.headers["x-github-event"], status) == (path.parent.name, 200)
    assert not feeds.demand.feeds.health.unusable_deliveries
    await CHECKS[path.parent.name](feeds, payload)
