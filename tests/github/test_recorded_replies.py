"""Replies recorded from the real GitHub."""

import json

from app.github.pages import Listing
from app.github.payloads import JobPayload, RunPayload
from app.github.transport import Reply
from app.model.job import Feed
from tests.support.needs import corpus


def recorded(pattern, shape):
    paths = sorted(corpus("rest").glob(pattern))
    assert paths
    for path in paths:
        body = json.loads(path.read_text())["body"]
        parsed = Reply(200, json.dumps(body).encode(), None, None).parse(Listing[shape])
        yield from zip(parsed.items, body.get("jobs") or body["workflow_runs"], strict=True)


def test_every_recorded_list_of_jobs_parses():
    for payload, raw in recorded("jobs.*", JobPayload):
        job = payload.to_job(1, Feed.POLL, now=0)
        assert (job.id, job.name, job.status) == (raw["id"], raw["name"], raw["status"])
        assert (list(job.labels), job.conclusion) == (raw["labels"], raw["conclusion"])
        assert (job.started_at is not None) == bool(raw["runner_name"])
        assert 1.6e9 < job.queued_at <= (job.started_at or job.queued_at)


def test_every_recorded_list_of_runs_parses():
    for payload, raw in recorded("runs.*", RunPayload):
        run = payload.to_run(payload.repository.to_repo(1))
        assert (run.id, run.event, run.status) == (raw["id"], raw["event"], raw["status"])
        head = raw["head_repository"] or {}
        assert run.from_fork == (head.get("full_name") != raw["repository"]["full_name"])
