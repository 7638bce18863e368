# ruff: noqa: F811
import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import pytest_asyncio
from prometheus_client.parser import text_string_to_metric_families

from app.simulator import JobSpec
from tests.support.needs import need
from tests.support.waiting import eventually
from tests.support.web import shared, sharing  # noqa: F401

pytestmark = sharing("api")

ENGINES = Path(__file__).parents[2] / ".engines" / "bin"


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def _cancel_what_a_test_queued(shared):
    yield
    for run in shared.sim.runs.by_id.values():
        if run.status != "completed":
            shared.sim.runs.cancel(run)
    await shared.sim.webhooks.drain()


async def queue(stable, labels=("build",), **spec):
    job = stable.sim.queue(stable.repo, labels, duration=None, **spec)
    await stable.sim.webhooks.drain()
    return job


async def metric(stable, name, **labels):
    families = text_string_to_metric_families(await stable.get("/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return next(s.value for s in samples if (s.name, s.labels) == (f"stablehand_{name}", labels))


async def test_a_job_has_a_cause_from_its_acknowledgement_until_it_runs(shared):
    job = await queue(shared, ["biuld"], name="compile")
    seen = await shared.get(f"/api/v1/jobs/{job.id}")
    assert (seen["repo"], seen["name"], seen["labels"]) == ("acme/web", "compile", ["biuld"])
    assert (seen["status"], seen["cause"], seen["pool"]) == ("queued", "label-mismatch", None)
    assert "Did you mean `build`" in seen["detail"]
    assert seen["url"] == f"{shared.sim.web_url}/acme/web/actions/runs/{job.run.id}/job/{job.id}"
    for step, status in (
        (shared.sim.runs.start, "in_progress"),
        (shared.sim.runs.finish, "completed"),
    ):
        step(job)
        await shared.sim.webhooks.drain()
        seen = await shared.get(f"/api/v1/jobs/{job.id}")
        assert (seen["status"], seen["cause"], seen["next_step"]) == (status, None, None)
    assert [step["status"] for step in seen["timeline"]] == ["queued", "in_progress", "completed"]


async def test_demand_counts_what_a_pool_matches_and_pages_and_filters_the_rest(shared):
    run = shared.sim.runs.create(shared.repo, JobSpec("test", ["build"], matrix=5))
    other = await queue(shared, ["gpu"])
    await shared.until_cause(run.jobs[-1], "host-limit")

    async def ids(query):
        return [job["id"] for job in (await shared.get(f"/api/v1/demand?{query}"))["jobs"]]

    first = await shared.get("/api/v1/demand?per_page=4")
    assert (first["queued"], first["total"], first["next_page"]) == (5, 6, 2)
    everything = [job.id for job in (*run.jobs, other)]
    assert await ids("per_page=4") + await ids("per_page=4&page=2") == everything
    assert await ids("page=9") == await ids("repo=nothing") == []
    assert await ids("repo=ACME/Web") == await ids("repo=we") == everything
    assert await ids("pool=build") == everything[:5]
    assert await ids("cause=label-mismatch") == [other.id]


async def test_why_takes_an_id_or_whatever_address_github_shows(shared):
    run = shared.sim.runs.create(shared.repo, JobSpec("test", ["build"], matrix=2))
    await shared.sim.webhooks.drain()
    one, two = (job.id for job in run.jobs)
    repo = "https://github.com/acme/web"
    for text, expected in {
        f" {one} ": [one],
        f"{repo}/actions/runs/{run.id}/job/{two}?pr=7#step:2:1": [two],
        f"{repo}/runs/{two}?check_suite_focus=true": [two],
        f"{repo}/pull/7/checks?check_run_id={one}": [one],
        f"{repo}/actions/runs/{run.id}/attempts/1": [one, two],
        f"https://github.com/jobs/123/actions/runs/{run.id}": [one, two],
        f"{run.id}": [one, two],
    }.items():
        reply = await shared.request("GET", "/api/v1/why", params={"q": text})
        assert [job["id"] for job in (await reply.json())["jobs"]] == expected, text


async def test_a_dry_run_shows_what_it_would_do(shared):
    await shared.until_cause(await queue(shared), "not-live")
    status = await shared.get("/api/v1/status")
    assert status["verdict"]["sentence"] == "1 job is waiting because autoscaling is not live."
    assert (status["queued"], status["causes"]) == (1, {"not-live": 1})

    async def would_launch():
        decisions = (await shared.get("/api/v1/decisions"))["decisions"]
        return [d for d in decisions if (d["verb"], d["dry_run"]) == ("launch", True)]

    assert (await eventually(would_launch))[0]["target"] == "acme/web"
    assert "Would launch" in await shared.get("/decisions")


async def test_a_stored_setting_hides_the_file_until_it_is_reset(shared):
    path = "/api/v1/settings/hosts.local.ceiling"
    stored = await shared.call("PUT", path, {"value": 5})
    assert (stored["value"], stored["source"], stored["hides"]) == (5, "stored", {"file": 2})
    assert (await shared.get("/api/v1/hosts"))["hosts"][0]["ceiling"] == 5
    reset = await shared.call("DELETE", path)
    assert (reset["value"], reset["source"], reset["editable"]) == (2, "file", True)


async def test_a_host_is_drained_and_resumed(shared):
    for verb, drained in (("drain", True), ("resume", False)):
        assert "local" in (await shared.call("POST", f"/api/v1/hosts/local/{verb}"))["message"]
        [host] = (await shared.get("/api/v1/hosts"))["hosts"]
        assert (host["state"] == "drained") is host["drained"] is drained


async def test_feed_health_has_the_quota_and_its_projection(shared):
    await queue(shared)

    async def projected():
        github = await shared.get("/api/v1/github")
        return any(one["projection"] and one["quota"] for one in github["installations"]) and github

    github = await eventually(projected)
    [installation] = github["installations"]
    assert (installation["account"], installation["missing_permissions"]) == ("acme", [])
    assert installation["projection"]["worst_per_hour"] > 0
    assert github["webhooks"]["deliveries"] > 0
    assert [poll["repo"] for poll in github["repos"]] == ["acme/web"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/jobs/1", None, 404),
        ("GET", "/jobs/" + "9" * 30, None, 404),
        ("GET", "/jobs/abc", None, 404),
        ("GET", "/why?q=hello", None, 400),
        ("GET", "/why?q=" + "9" * 5000, None, 400),
        ("GET", "/why?q=7", None, 404),
        ("GET", "/demand?page=0", None, 400),
        ("GET", "/demand?per_page=1000000", None, 400),
        ("GET", "/demand?cause=gremlins", None, 400),
        ("GET", "/decisions?limit=-1", None, 400),
        ("PATCH", "/demand", None, 405),
        ("PUT", "/settings/nonsense", b'{"value": 1}', 404),
        ("PUT", "/settings/hosts.local.trust_jobs", b'{"value": true}', 400),
        ("PUT", "/settings/listen", b'{"value": "127.0.0.1:1"}', 400),
        ("PUT", "/settings/hosts.local.ceiling", b'{"value": 0}', 400),
        ("PUT", "/settings/hosts.local.ceiling", b'{"value": {"a": [1]}}', 400),
        ("PUT", "/settings/poll.budget_share", b'{"value": NaN}', 400),
        ("PUT", "/settings/pools.build.labels", b'{"value": "\\ud800"}', 400),
        ("PUT", "/settings/autoscale", b"[" * 50_000, 400),
        ("PUT", "/settings/autoscale", b"\xff", 400),
        ("PUT", "/settings/autoscale", b"{}", 400),
        ("POST", "/runners", b'{"pool": "build"}', 400),
        ("POST", "/runners", b'{"pool": "nope", "target": "acme/web"}', 404),
        ("DELETE", "/runners/%7Bnobody%7D", None, 404),
        ("POST", "/hosts/nowhere/drain", None, 404),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_bad_input_gets_a_sentence_and_changes_nothing(shared, method, path, body, status):
    reply = await shared.request(method, f"/api/v1{path}", data=body)
    assert reply.status == status
    assert (await reply.json())["error"]
    settings = (await shared.get("/api/v1/settings"))["settings"]
    assert not [row for row in settings if row["source"] == "stored"]


async def test_the_histogram_counts_a_job_once_however_often_it_is_reported(shared):
    before = await metric(shared, "job_wait_seconds_count", pool="build")
    shared.sim.webhooks.repeat = 1.0
    job = await queue(shared)
    await shared.until_cause(job, "not-live")
    assert await metric(shared, "waiting_jobs", cause="not-live") == 1
    assert await metric(shared, "pool_queued_jobs", pool="build") == 1
    for step in (shared.sim.runs.start, shared.sim.runs.finish):
        step(job)
        await shared.sim.webhooks.drain()
        assert await metric(shared, "job_wait_seconds_count", pool="build") == before + 1
    shared.sim.webhooks.repeat = 0.0
    assert (await shared.get("/api/v1/status"))["waits"]["jobs"] >= 1


async def test_metrics_name_no_repo_job_or_label_and_pass_promtool(shared):
    await queue(shared, ["secret-label"], name="secret-job")
    text = await shared.get("/metrics")
    assert "secret-" not in text
    assert "acme/web" not in text
    promtool = shutil.which("promtool", path=f"{os.environ['PATH']}{os.pathsep}{ENGINES}")
    need(promtool, "promtool")
    result = await asyncio.to_thread(
        subprocess.run, [promtool, "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
