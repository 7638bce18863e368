"""A queued job gets a runner, through the real daemon, real processes and HTTP."""

import hashlib
import hmac
import json

import pytest

from app.simulator import JobSpec
from tests.support.openapi import conforming
from tests.support.ports import reserved_port
from tests.support.waiting import eventually


async def test_one_job_gets_one_runner_and_leaves_nothing(stable):
    sim = stable.sim
    with conforming(sim):
        await stable.start(poll={"interval": "1h", "idle_interval": "1h"})
        hosted = sim.queue(stable.repo, ["ubuntu-latest"], duration=None)
        job = sim.queue(stable.repo, ["self-hosted", "build"], duration=None)
        [runner] = await stable.until_runners(1, "busy")
        assert (runner["pool"], runner["host"], runner["target"]) == ("build", "local", "acme/web")
        assert runner["name"] == job.runner.name
        assert not any(
            job.runner.credential in " ".join(p.info["cmdline"]) for p in stable.processes()
        )
        sim.runs.finish(job)
        await stable.until_clean()
    assert (job.conclusion, hosted.runner, len(sim.runners.made)) == ("success", None, 1)
    assert (await stable.get("/api/v1/demand"))["queued"] == 0


async def test_a_matrix_runs_side_by_side_and_its_tail_is_not_stranded(hurried):
    sim = hurried.sim
    async with hurried.running(hosts={"local": {"ceiling": 8}}):
        run = sim.runs.create(hurried.repo, JobSpec("test", ["build"], None, matrix=8))
        await eventually(lambda: len(sim.runs.running) == 8)
        assert len(sim.runners.made) == 8
        for job in run.jobs:
            sim.runs.finish(job)
        run = sim.runs.create(hurried.repo, JobSpec("test", ["build"], 0.3, matrix=12))
        await eventually(lambda: run.conclusion == "success")
        await hurried.until_clean()
        assert (sim.runs.peak_running, len(sim.runners.made)) == (8, 20)


@pytest.mark.parametrize("feed", ["every webhook lost", "no webhook secret"])
async def test_polling_alone_serves_a_job_that_needs_releases(hurried, feed):
    hurried.sim.webhooks.unsent = 1.0
    async with hurried.running(
        github={"webhook_secret_file": None} if feed == "no webhook secret" else {}
    ):
        run = hurried.sim.runs.create(
            hurried.repo,
            JobSpec("slow", ["ubuntu-latest"], None),
            JobSpec("build", ["build"]),
            JobSpec("deploy", ["build"], needs=["build"]),
        )
        await eventually(lambda: [job.conclusion for job in run.jobs].count("success") == 2)
        assert (run.status, len(hurried.sim.runners.made)) == ("in_progress", 2)


async def test_org_runners_need_no_administration_permission(hurried):
    sim = hurried.sim
    needed = {"actions": "read", "metadata": "read", "organization_self_hosted_runners": "write"}
    sim.accept(hurried.installation, needed)
    group = sim.add_group("acme", "Builders")
    async with hurried.running(pools={"build": {"scope": "org", "runner_group": "builders"}}):
        jobs = [sim.queue(repo, ["build"]) for repo in (hurried.repo, sim.add_repo("acme/api"))]
        await eventually(lambda: all(job.conclusion == "success" for job in jobs))
        assert [job.runner.group for job in jobs] == [group, group]
        assert 403 not in sim.traffic.by_status


async def test_several_installations_and_a_personal_account_are_served(hurried):
    sim = hurried.sim
    sim.add_account("solo", user=True)
    personal = sim.add_repo("solo/dotfiles")
    sim.install("solo")
    async with hurried.running():
        jobs = [sim.queue(repo, ["build"]) for repo in (hurried.repo, personal)]
        await eventually(lambda: all(job.conclusion == "success" for job in jobs))


async def test_by_default_nothing_starts_and_the_page_shows_what_would(hurried):
    async with hurried.running(autoscale=None):
        job = hurried.sim.queue(hurried.repo, ["build"], name="compile-the-thing")
        await hurried.until_cause(job, "not-live")
        assert "compile-the-thing" in await hurried.get("/")

        async def decisions():
            return (await hurried.get("/api/v1/decisions"))["decisions"]

        [decision] = await eventually(decisions)
        assert (decision["verb"], decision["dry_run"]) == ("launch", True)
        assert (hurried.sim.runners.made, hurried.sim.releases.downloads) == ({}, 0)
        await hurried.set("autoscale", "live")
        await eventually(lambda: job.conclusion == "success")


async def test_strangers_get_nothing_and_the_tunnel_serves_only_webhooks(stable):
    tunnel = f"127.0.0.1:{reserved_port()}"
    stable.sim.webhooks.hold = True
    await stable.start(webhook_listen=tunnel, autoscale="off", poll={"idle_interval": "1h"})
    job = {"id": 7, "run_id": 1, "name": "x", "status": "queued", "labels": ["build"]}
    repo = {"id": stable.repo.id, "full_name": "acme/web", "private": True}
    body = json.dumps({"action": "queued", "workflow_job": job, "repository": repo}).encode()
    headers = {"X-GitHub-Event": "workflow_job", "X-GitHub-Delivery": "1"}
    headers["Content-Type"] = "application/json"

    async def deliver(secret):
        signature = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        signed = headers | ({"X-Hub-Signature-256": signature} if secret else {})
        async with stable.http.post(f"http://{tunnel}/webhook", data=body, headers=signed) as reply:
            return reply.status, (await stable.request("GET", "/api/v1/jobs/7")).status

    assert [await deliver(""), await deliver("wrong")] == [(401, 404)] * 2
    status, stored = await deliver(stable.app.webhook_secret)
    assert (status // 100, stored) == (2, 200)
    for path in ("/", "/api/v1/demand", "/metrics"):
        assert (await stable.request("GET", path, token="")).status == 401
        async with stable.http.get(f"http://{tunnel}{path}") as reply:
            assert reply.status == 404


async def test_a_forks_job_that_takes_a_trusted_runner_runs_no_step(hurried):
    sim = hurried.sim
    async with hurried.running(hosts={"local": {"ceiling": 1}}):
        [intruder] = sim.runs.create(hurried.repo, JobSpec("pr", ["build"]), fork=True).jobs
        await hurried.until_cause(intruder, "refused")
        trusted = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: trusted.conclusion == "success")
        assert intruder.runner is not None
        assert (intruder.steps, intruder.conclusion) == ([], "failure")


async def test_a_job_sees_the_configured_environment_and_no_more(stable):
    stable.env["DAEMON_SECRET"] = "hunter2"
    await stable.start(
        hosts={"local": {"env": {"FROM": "host", "WHO": "host"}}},
        pools={"build": {"env": {"WHO": "pool"}}},
    )
    job = stable.sim.queue(stable.repo, ["build"], script="env")
    await eventually(lambda: job.conclusion)
    assert {"FROM=host", "WHO=pool"} <= set(job.output.splitlines())
    assert "hunter2" not in job.output
    assert "JITCONFIG" not in job.output
