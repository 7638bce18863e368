import asyncio
import base64
import json

import aiohttp
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from app.simulator import JobSpec
from tests.support.waiting import eventually

RUNS = "/repos/acme/web/actions/runs"


async def test_only_a_current_jwt_of_the_app_is_accepted(sim, api, clock):
    now = int(clock.now)
    good = [api.jwt(), api.jwt(iss=sim.app.client_id), api.jwt(key=sim.app.pem)]
    bad = [
        api.jwt(key=rsa.generate_private_key(65537, 2048)),
        api.jwt(iss="1"),
        api.jwt(exp=now),
        api.jwt(exp=now + 601),
        api.jwt(iat=now + 5),
        api.token,
    ]
    assert {(await api("/app", auth=each)).status for each in good} == {200}
    assert {(await api("/app", auth=each)).status for each in bad} == {401}
    assert (await api(RUNS, auth=api.jwt())).status == 401


async def test_a_token_lasts_an_hour(api, advance):
    advance(3599)
    assert (await api(RUNS)).status == 200
    advance(1)
    assert (await api(RUNS)).status == 401


async def test_a_token_reaches_only_what_it_was_granted(sim, api, installation):
    sim.add_repo("acme/other")
    sim.add_repo("rival/web")
    tokens = f"/app/installations/{installation.id}/access_tokens"
    narrow = {"repositories": ["web"], "permissions": {"administration": "read"}}
    api.token = (await api(tokens, "POST", json=narrow)).body["token"]

    assert (await api("/repos/acme/web/actions/runners")).status == 200
    refused = await api.register()
    assert refused.status == 403
    assert refused.headers["X-Accepted-GitHub-Permissions"] == "administration=write"
    for path in ("/repos/acme/other", "/repos/rival/web", "/orgs/rival/actions/runners"):
        assert (await api(path)).status == 404
    assert (await api(tokens, "POST", json={"permissions": {"actions": "write"}})).status == 422


async def test_suspension_and_removal_end_access(sim, api, installation):
    tokens = f"/app/installations/{installation.id}/access_tokens"
    sim.suspend(installation)
    assert [(await api(RUNS)).status, (await api(tokens, "POST")).status] == [403, 403]
    sim.uninstall(installation)
    assert [(await api(RUNS)).status, (await api(tokens, "POST")).status] == [401, 404]


async def test_sloppy_requests_are_refused(api):
    assert (await api(RUNS, skip_auto_headers=["User-Agent"])).status == 403
    assert (await api(RUNS, headers={"X-GitHub-Api-Version": "2020-01-01"})).status == 400
    assert (await api(RUNS + "/")).status == 404
    assert (await api(RUNS + "?created=>=2027-01-01T00:00:00+00:00")).status == 422
    assert (await api.register(labels=[])).status == 422


async def test_a_former_name_redirects_to_the_repos_id(sim, api, repo):
    sim.rename(repo, "site")
    read, write = await api(RUNS + "?status=queued"), await api.register()
    by_id = f"/repositories/{repo.id}/actions/runs?status=queued"
    assert (read.status, write.status) == (301, 307)
    assert read.headers["Location"] == sim.api_url + by_id
    assert (await api(by_id)).status == 200


async def test_listings_are_paged_by_link(sim, api, repo):
    run = sim.runs.create(repo, JobSpec(matrix=130))
    assert len((await api(f"{RUNS}/{run.id}/jobs")).body["jobs"]) == 30
    first = await api(f"{RUNS}/{run.id}/jobs?per_page=500")
    second = await api(first.next)
    assert [job["id"] for job in first.body["jobs"] + second.body["jobs"]] == [
        job.id for job in run.jobs
    ]
    assert (len(first.body["jobs"]), second.next) == (100, None)


async def test_a_filtered_listing_stops_at_a_thousand_runs(sim, api, repo, clock):
    runs = [sim.runs.backdate(repo, JobSpec(), at=clock.now - 3600 * n) for n in range(1001)]
    capped = await api(RUNS + "?status=completed&per_page=10&page=100")
    assert (capped.body["total_count"], capped.next) == (1001, None)
    assert (await api(RUNS + "?per_page=10&page=100")).next
    for created, expected in [
        (">2027-01-15T06:00:00Z", runs[:2]),
        ("2027-01-14", runs[9:33]),
        ("2027-01-15T01:00:00Z..2027-01-15T02:00:00Z", runs[6:8]),
    ]:
        listed = (await api(RUNS, params={"created": created})).body["workflow_runs"]
        assert [run["id"] for run in listed] == [run.id for run in expected]


async def test_an_etag_is_free_and_tied_to_the_token(sim, api, repo, installation):
    known = {"If-None-Match": (await api(RUNS)).headers["ETag"]}
    again = await api(RUNS, headers=known)
    assert (again.status, again.headers["x-ratelimit-used"]) == (304, "1")
    assert (await api(RUNS, headers=known, auth=sim.auth.issue(installation))).status == 200
    sim.queue(repo)
    assert (await api(RUNS, headers=known)).status == 200


async def test_the_quota_grows_with_the_installation_and_resets(sim, api, installation, advance):
    for number in range(29):
        sim.add_repo(f"acme/repo-{number}")
    sim.limits.spend(installation, 6499)
    assert (await api(RUNS)).status == 200
    spent = await api(RUNS)
    assert (spent.status, spent.headers["x-ratelimit-remaining"]) == (403, "0")
    assert "retry-after" not in spent.headers
    assert (await api("/rate_limit")).body["resources"]["core"]["limit"] == 6500
    advance(3600)
    assert (await api(RUNS, auth=sim.auth.issue(installation))).status == 200
    assert sim.traffic.rate_limited == 1


async def test_too_many_points_in_a_minute_meet_a_secondary_limit(sim, api, advance):
    sim.limits.points_per_minute = 10
    assert [(await api.register(name)).status for name in "ab"] == [201, 201]
    advance(15)
    limited = await api.register("c")
    assert (limited.status, limited.headers["retry-after"]) == (403, "45")
    advance(45)
    assert (await api.register("c")).status == 201


async def test_registrations_are_capped_for_five_minutes(sim, api):
    sim.limits.registrations = 1
    assert (await api.register("a")).status == 201
    assert (await api.register("b")).headers["retry-after"] == "300"


async def test_too_many_requests_at_once_meet_a_secondary_limit(sim, api):
    sim.limits.concurrent = 2
    stall = sim.faults.stall(times=2)
    held = asyncio.gather(api(RUNS), api(RUNS))
    await eventually(lambda: stall.struck == 2)
    assert "secondary" in (await api(RUNS)).body["message"]
    stall.clear()
    assert [reply.status for reply in await held] == [200, 200]


async def test_a_jit_runner_gets_only_the_labels_asked_for(api):
    made = (await api.register(labels=["gpu"])).body
    assert [label["name"] for label in made["runner"]["labels"]] == ["gpu"]
    assert (made["runner"]["status"], made["runner"]["os"]) == ("offline", "unknown")
    files = json.loads(base64.b64decode(made["encoded_jit_config"]))
    assert json.loads(base64.b64decode(files[".runner"]))["Ephemeral"] == "True"
    assert (await api.register()).status == 409


async def test_a_busy_runner_cannot_be_deleted_unless_github_misreads_it(sim, api, repo):
    runner = sim.runners.pretend((await api.register()).body["encoded_jit_config"])
    job = sim.queue(repo, duration=None)
    path = f"/repos/acme/web/actions/runners/{runner.id}"
    assert (await api(path, "DELETE")).status == 422
    sim.faults.hide_busy = True
    assert (await api(path)).body["busy"] is False
    assert (await api(path, "DELETE")).status == 204
    assert job.status == "in_progress"


async def test_workflow_files_can_be_listed_and_read(sim, api):
    text = "on:\n  schedule:\n    - cron: '0 3 * * *'\n"
    sim.add_repo("acme/nightly", workflows={"nightly.yml": text})
    folder = "/repos/acme/nightly/contents/.github/workflows"
    assert [entry["name"] for entry in (await api(folder)).body] == ["nightly.yml"]
    assert base64.b64decode((await api(f"{folder}/nightly.yml")).body["content"]).decode() == text
    raw = await api(f"{folder}/nightly.yml", headers={"Accept": "application/vnd.github.raw+json"})
    assert raw.body == text


async def test_a_fault_strikes_only_where_it_is_aimed(sim, api, repo):
    sim.add_repo("acme/other")
    fault = sim.faults.fail(520, repo=repo)
    assert [(await api(path)).status for path in (RUNS, "/repos/acme/other")] == [520, 200]
    fault.clear()
    sim.faults.fail("broken-json", times=1)
    with pytest.raises(json.JSONDecodeError):
        await api(RUNS)
    assert (await api(RUNS)).status == 200


@pytest.mark.parametrize(("failure", "left"), [("dropped", 0), ("lost-reply", 1)])
async def test_a_dropped_registration_may_have_happened(sim, api, failure, left):
    sim.faults.fail(failure, path="jitconfig")
    with pytest.raises(aiohttp.ClientError):
        await api.register()
    assert (len(sim.runners.present), sim.traffic.log[-1].status) == (left, 0)


async def test_only_filtered_listings_are_stale_or_partial(sim, api, repo, advance):
    async def statuses(query):
        return [run["status"] for run in (await api(RUNS + query)).body["workflow_runs"]]

    sim.faults.listing_lag = 30
    job = sim.queue(repo)
    assert await statuses("?status=queued") == []
    advance(30)
    sim.runs.finish(job)
    assert await statuses("?status=queued") == ["queued"]
    sim.faults.listing_loss = 1
    assert (await statuses("?status=queued"), await statuses("")) == ([], ["completed"])


async def test_more_than_90_seconds_of_replies_in_a_minute_are_refused(sim, api, advance):
    sim.limits.reply_time, sim.sleep = 30, lambda _: asyncio.sleep(0)
    assert [(await api("/repos/acme/web")).status for _ in range(4)] == [200, 200, 200, 403]
    advance(60)
    assert (await api("/repos/acme/web")).status == 200
