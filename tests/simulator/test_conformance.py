import pytest

from app.simulator import JobSpec
from tests.support.openapi import conforming, description, payload_errors


async def test_every_operation_that_we_use_is_served_as_described(
    sim, api, http, repo, installation
):
    sim.app.webhook_url, sim.webhooks.loss = "https://ci.example.com/webhook", 1
    run = sim.runs.create(repo, JobSpec(matrix=2), JobSpec("ship", environment="live"), fork=True)
    sim.runs.finish(run.jobs[0])
    sim.add_group("acme", "few", visibility="selected", repos=[repo])
    run.jobs[0].annotation = "It failed."
    sim.accept(installation, installation.permissions | {"checks": "read"})
    api.token = sim.auth.issue(installation)
    values = {
        "owner": "acme",
        "org": "acme",
        "repo": "web",
        "run_id": run.id,
        "job_id": run.jobs[0].id,
        "check_run_id": run.jobs[0].id,
        "attempt_number": 1,
        "installation_id": installation.id,
        "delivery_id": sim.webhooks.log[0].id,
        "runner_group_id": max(repo.owner.groups),
        "version": "2.336.0",
        "path": ".github/workflows/ci.yml",
    }
    bodies = {
        "generate-jitconfig": {"name": "new", "runner_group_id": 1, "labels": ["x"]},
        "config": {"content_type": "form"},
        "labels": {"labels": ["y"]},
    }
    paths = description()["paths"]
    described = {(method, path) for path in paths for method in paths[path]}
    described -= {(m, path) for m, path in described if m in ("get", "put") and "/labels" in path}
    conversion = ("post", "/app-manifests/{code}/conversions")  # with the manifest's tests

    with conforming(sim, replies=True) as seen:
        for number, (method, path) in enumerate(sorted(described - {conversion})):
            target = repo if path.startswith("/repos") else repo.owner
            runner = sim.runners.register(target, f"runner-{number}", ["x"], ephemeral=False)
            repo.private = not path.endswith("contributor-approval")
            body = None if method in ("get", "delete") else bodies.get(path.rpartition("/")[2])
            await api(path.format(**values, runner_id=runner.id), method.upper(), json=body)
        await api("/repos/acme/web/contents/.github/workflows/missing.yml")

    assert seen.operations == described - {conversion}


async def test_every_described_webhook_is_sent_as_described(sim, repo):
    sim.webhooks.hold = True
    with conforming(sim, replies=True) as seen:
        sim.webhooks.ping()
        run = sim.runs.create(repo, JobSpec(matrix=2, environment="live"))
        sim.runs.approve(run)
        sim.runs.finish(run.jobs[0])
        sim.runs.check_run(run)
        sim.runs.cancel(run)
        sim.rename(repo, "site")
        for state in (False, True):
            sim.set_private(repo, state)
            sim.archive(repo, state)
        sim.add_account("solo", user=True)
        other = sim.install("solo")
        sim.transfer(repo, "solo")
        sim.transfer(repo, "acme")
        sim.add_repo("solo/notes")
        sim.select(other, [])
        sim.rename_account(other.account, "duo")
        for change in (sim.accept, sim.suspend, sim.unsuspend, sim.uninstall):
            change(other)

    assert seen.webhooks == set(description()["x-webhooks"])


@pytest.mark.parametrize(
    ("path", "method", "body", "complaint"),
    [
        ("/repos/acme/web/actions/queue", "GET", None, "no such operation"),
        ("/repos/acme/web/actions/runs?state=queued", "GET", None, "unknown query parameter"),
        ("/repos/acme/web/actions/runs?status=idle", "GET", None, "not one of"),
        ("/repos/acme/web/actions/runs?exclude_pull_requests=True", "GET", None, "boolean"),
        ("/orgs/acme/actions/runners/generate-jitconfig", "POST", {"name": "x"}, "required"),
    ],
)
async def test_a_request_that_breaks_the_description_is_reported(
    sim, api, path, method, body, complaint
):
    with pytest.raises(AssertionError, match=complaint), conforming(sim):
        await api(path, method, json=body)


def test_a_payload_that_breaks_the_description_is_reported():
    assert payload_errors("workflow_job", {"action": "queued"})
