"""The client against the simulator: auth, paging, errors and the requests themselves."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import ClientTimeout, web
from aiohttp.test_utils import TestServer as Server

from app.github import errors, transport
from app.github.budget import Priority
from app.model.directory import Repo
from app.model.job import Status
from app.settings.credentials import Credentials
from app.simulator import JobSpec, Simulator
from app.simulator.rest.calls import RestCall
from tests.support.openapi import conforming
from tests.support.waiting import eventually


@pytest.fixture
async def rig(stopped):
    await stopped.start(poller=False)
    stopped.web = Repo(stopped.repo.id, "acme/web", stopped.installation.id)
    return stopped


def tokens_made(rig):
    return len(rig.requests("/access_tokens"))


async def register(rig, name):
    return await rig.github.register_jit(rig.web, name, ["build"], 1)


def add_runners(rig, count):
    return [rig.sim.runners.register(rig.repo, f"r{n}", ["build"]).id for n in range(count)]


@asynccontextmanager
async def serving(handler):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    async with Server(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


async def test_every_request_matches_githubs_description(rig):
    sim, github, job = rig.sim, rig.github, rig.queue()
    sim.add_group("acme", "gpu", visibility="selected", repos=[rig.repo])
    for _ in range(100):
        sim.webhooks.ping()
    await rig.deliver()
    with conforming(sim) as seen:
        assert (await github.app()).owner == "acme"
        assert (await github.hook_config()).url == rig.url
        assert len(await github.deliveries(pages=2)) == 102
        (org,) = await github.installations()
        assert await github.installation(org.id) == org
        assert await github.repos(org.id) == [rig.web]
        default, gpu = await github.runner_groups(org)
        assert (default.id, default.repo_ids, gpu.repo_ids) == (1, None, {rig.repo.id})
        for owner in (rig.web, org):
            runner_id, config = await github.register_jit(owner, "one", ["Build", "x"], 1)
            (runner,) = await github.runners(owner, name="one")
            assert config and (runner.id, runner.labels, runner.online) == (
                runner_id,
                ("Build", "x"),
                False,
            )
            await github.delete_runner(owner, runner_id)
            assert await github.registration_token(owner) and await github.runner_downloads(owner)
        reader = github.reader(rig.web, Priority.ACTIVE)
        (listed,) = (await reader.runs(Status.QUEUED)).items
        assert listed == await reader.run(job.run.id) == (await reader.newest_runs()).items[0]
        assert not (await reader.finished_runs(0, rig.clock.now())).items
        assert (await reader.jobs(listed.run, attempts="all")).items == (
            await reader.jobs(listed.run)
        ).items
        assert (await reader.job(job.id)).status is Status.QUEUED
        assert b"runs-on" in await reader.file((await reader.workflows())[0].path)
        with pytest.raises(errors.NotFound):
            await github.convert_manifest(sim.api_url, "used-up")
    assert len(seen.operations) == 25


async def test_the_pollers_requests_match_githubs_description(stopped):
    stopped.sim.runs.create(stopped.repo, JobSpec(labels=["build"], matrix=120))
    stopped.sim.runs.backdate(stopped.repo, JobSpec(), at=stopped.clock.now() - 100)
    with conforming(stopped.sim):
        feeds = await stopped.start(history={"backfill": "1d"})
    assert len(feeds.queued) == 120


async def test_one_token_serves_many_calls_and_is_renewed_before_it_expires(rig):
    await asyncio.gather(*(rig.github.runners(rig.web) for _ in range(20)))
    assert tokens_made(rig) == 1
    for _ in range(24):
        await rig.clock.advance(300)
        await rig.github.runners(rig.web)
    assert tokens_made(rig) == 3 and not rig.sim.traffic.by_status[401]


async def test_the_old_token_is_used_while_its_renewal_fails(rig):
    await rig.github.runners(rig.web)
    await rig.clock.advance(3400)
    rig.sim.faults.fail(502, path="access_tokens")
    assert await register(rig, "one")


async def test_a_token_that_expired_while_the_machine_slept_is_replaced(rig):
    await rig.github.runners(rig.web)
    rig.clock.jump(7200)
    assert await register(rig, "one") and tokens_made(rig) == 3  # one with the stale JWT


@pytest.mark.parametrize("error", [-3600, 3600])
async def test_a_wrong_clock_is_measured_and_survived(rig, error):
    true_now = rig.clock.now
    rig.clock.now = lambda: true_now() + error
    assert await register(rig, "one")
    assert rig.github.clock_skew == -error


async def test_a_reply_that_is_slow_to_arrive_is_no_sign_of_a_wrong_clock(rig, monkeypatch):
    await rig.github.runners(rig.web)
    http_date, now, monotonic = rig.sim.http_date, rig.clock.now(), rig.clock.monotonic()

    def stamped_long_before_it_arrives():
        date = http_date()
        rig.clock.now, rig.clock.monotonic = lambda: now + 8, lambda: monotonic + 8
        return date

    monkeypatch.setattr(rig.sim, "http_date", stamped_long_before_it_arrives)
    await rig.github.runners(rig.web)
    assert abs(rig.github.clock_skew) <= 1


async def test_credentials_are_followed_and_can_be_tried_before_they_are_saved(rig):
    key, wrong = rig.settings.credentials.private_key, rig.sim.app.id
    rig.sim.create_app("Second")
    with pytest.raises(errors.BadCredentials, match=r"github\.app_id"):
        await rig.github.app()
    with pytest.raises(errors.BadCredentials):
        await rig.github.check_app(rig.sim.api_url, Credentials(wrong, key))
    await rig.reconfigure(github=rig.config["github"] | {"app_id": rig.sim.app.id})
    assert (await rig.github.app()).name == "Second"


async def test_launch_calls_run_side_by_side_within_githubs_limits(rig):
    await rig.github.runners(rig.web)
    stall = rig.sim.faults.stall(path="jitconfig")
    launches = asyncio.gather(*(register(rig, f"r{n}") for n in range(190)))
    await eventually(lambda: stall.struck >= 33)
    stall.clear()
    await rig.clock.advance(59)
    assert len(await rig.github.runners(rig.web)) == 150
    await rig.clock.advance(1)
    assert len(await launches) == 190
    assert rig.sim.limits.peak_concurrent <= 100 and not rig.sim.traffic.rate_limited


async def test_a_list_that_changes_between_pages_is_never_returned_in_part(rig):
    ids = add_runners(rig, 102)

    def remove_one(exchange):
        if exchange.method == "GET" and ids[0] in rig.repo.runners:
            rig.sim.runners.vanish(rig.repo.runners[ids[0]])

    rig.sim.traffic.observers.append(remove_one)
    assert {runner.id for runner in await rig.github.runners(rig.web)} == set(ids[1:])
    rig.sim.traffic.observers.append(lambda _: rig.sim.faults.fail(500))  # from the second page on
    with pytest.raises(errors.Unavailable):
        await rig.github.runners(rig.web)


async def test_a_list_whose_total_is_wrong_is_believed_when_it_stays_the_same(rig, monkeypatch):
    ids, listing = add_runners(rig, 101), RestCall.listing
    monkeypatch.setattr(RestCall, "listing", lambda *given: listing(*given) | {"total_count": 102})
    assert [runner.id for runner in await rig.github.runners(rig.web)] == ids


async def test_an_installation_on_an_enterprise_is_left_out_since_it_has_no_repos(rig):
    rig.sim.install("corp").account.type = "Enterprise"
    assert [each.account for each in await rig.github.installations()] == ["acme"]


async def test_an_unchanged_full_page_does_not_hide_a_new_one(rig):
    add_runners(rig, 100)
    assert len(await rig.github.runners(rig.web)) == len(await rig.github.runners(rig.web)) == 100
    assert rig.sim.traffic.by_status[304] == 1
    await register(rig, "last")
    assert len(await rig.github.runners(rig.web)) == 101


async def test_a_taken_name_a_busy_runner_and_a_missing_one_are_told_apart(rig):
    runner_id, _ = await register(rig, "one")
    with pytest.raises(errors.NameTaken):
        await register(rig, "one")
    rig.sim.runs.start(rig.queue(labels=["other"]), rig.repo.runners[runner_id])
    with pytest.raises(errors.RunnerBusy):
        await rig.github.delete_runner(rig.web, runner_id)
    with pytest.raises(errors.NotFound):
        await rig.github.delete_runner(rig.web, runner_id + 1000)


async def test_a_lost_installation_does_not_pass_for_a_deleted_runner(rig):
    rig.sim.uninstall(rig.installation)
    with pytest.raises(errors.GitHubError, match="no longer exists"):
        await rig.github.delete_runner(rig.web, 1)


async def test_a_write_follows_a_renamed_repo(rig):
    rig.sim.rename(rig.repo, "site")
    runner_id, _ = await register(rig, "one")
    assert runner_id in rig.repo.runners


@pytest.mark.parametrize("failure", [500, 520, "broken-json", "dropped", "lost-reply"])
async def test_any_failure_of_a_write_is_one_error_and_is_not_repeated(rig, failure):
    rig.sim.faults.fail(failure, path="jitconfig")
    with pytest.raises(errors.Unavailable) as raised:
        await register(rig, "one")
    assert len(rig.requests("jitconfig")) == 1 and "\n" not in str(raised.value)


async def test_a_stalled_call_times_out(stopped, monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT", ClientTimeout(total=0.05))
    await stopped.start(poller=False)
    stopped.sim.faults.stall()
    with pytest.raises(errors.Unavailable, match="did not answer in time"):
        await stopped.github.app()


@pytest.mark.parametrize("status", [403, 429])
async def test_a_spent_quota_and_a_secondary_limit_are_told_apart_and_fail_fast(rig, status):
    rig.sim.limits.status = status
    rig.sim.faults.fail("secondary", path="jitconfig", times=1)
    for _ in range(2):
        with pytest.raises(errors.RateLimited) as raised:
            await register(rig, "one")
        assert type(raised.value) is errors.RateLimited and raised.value.retry_in == 60
    await rig.clock.advance(60)
    rig.sim.limits.spend(rig.installation)
    for _ in range(2):
        with pytest.raises(errors.QuotaSpent) as raised:
            await register(rig, "one")
        assert raised.value.retry_in == 10
    assert (
        rig.sim.traffic.rate_limited == 2 and rig.github.quotas[rig.installation.id].remaining == 0
    )
    await rig.clock.advance(3540)
    assert await register(rig, "one")


async def test_an_endpoint_without_permission_is_not_called(rig):
    rig.sim.accept(rig.installation, {"administration": "read"})
    with pytest.raises(errors.MissingPermission, match="administration: write"):
        await register(rig, "one")
    assert await rig.github.runners(rig.web) == [] and not rig.requests("jitconfig")
    rig.sim.accept(rig.installation)
    await rig.github.installations()
    assert await register(rig, "one")


async def test_a_server_without_rate_limits_has_no_quota(rig):
    rig.sim.limits.enabled = False
    await rig.github.repos(rig.installation.id, Priority.HISTORY)
    assert rig.github.quotas == {}


async def test_an_enterprises_runner_groups_are_left_out(rig):
    rig.sim.add_group("acme", "Default", visibility="selected").inherited = True
    rig.sim.add_group("acme", "deploy").workflows = ["deploy.yml"]
    (org,) = await rig.github.installations()
    groups = [(group.name, group.workflows) for group in await rig.github.runner_groups(org)]
    assert groups == [("Default", None), ("deploy", ("deploy.yml",))]


async def error_for(rig, body, status=200):
    async def answer(_):
        return web.Response(body=body, status=status)

    async with serving(answer) as url:
        await rig.reconfigure(github=rig.config["github"] | {"api_url": url})
        with pytest.raises(errors.GitHubError) as raised:
            await rig.github.installations()
    return str(raised.value)


@pytest.mark.parametrize(
    ("listed", "shown"),
    [
        (["Too many labels."], " (Too many labels)"),
        ([{"field": "name", "code": "invalid"}, 7], " (name: invalid)"),
        ([{"code": "custom", "message": "No\nroom"}, "b"], " (No room; b)"),
        ("Not a list", " (Not a list)"),
        (None, ""),
    ],
)
async def test_a_422_says_what_was_wrong(rig, listed, shown):
    body = json.dumps({"message": "Validation Failed", "errors": listed})
    assert await error_for(rig, body, 422) == f"GitHub answered 422: Validation Failed{shown}."


@pytest.mark.parametrize(
    ("unit", "times", "said"),
    [
        (b" ", 26 * 2**20, "over 25 MB"),
        (b"0,", 1_000_001, "over 1,000,000 values"),
        (b"{},", 1001, "at most 1000 items"),
        (b"[", 100_000, "not understood"),
    ],
)
async def test_a_huge_reply_is_one_short_error(rig, unit, times, said):
    error = await error_for(rig, b"[" + unit * times + b"0]")
    assert said in error and len(error) < 200


async def test_a_runner_with_a_huge_list_of_labels_costs_only_its_labels(rig):
    rig.sim.runners.register(rig.repo, "odd", [f"label-{n}" for n in range(1001)])
    assert [(each.name, each.labels) for each in await rig.github.runners(rig.web)] == [("odd", ())]


async def test_a_link_to_another_host_is_followed_on_our_own(rig):
    asked = []

    async def paged(request):
        asked.append(request.path_qs)
        link = (
            {} if "page" in request.query else {"Link": '<http://127.0.0.1:1/x?page=2>; rel="next"'}
        )
        return web.json_response([], headers=link)

    async with serving(paged) as url:
        await rig.reconfigure(github=rig.config["github"] | {"api_url": url})
        await rig.github.installations()
    assert asked == ["/app/installations?per_page=100", "/app/installations?page=2"]


async def test_the_proxy_variables_are_honoured(rig, monkeypatch):
    asked = []

    async def proxy(request):
        asked.append(request.raw_path)
        return web.json_response([])

    async with serving(proxy) as url:
        monkeypatch.setenv("http_proxy", url)
        direct = rig.sim.api_url.replace("127.0.0.1", "localhost")
        monkeypatch.setenv("no_proxy", direct.split("/")[2])
        assert await rig.github.installations() == []
        assert (await rig.github.check_app(direct, rig.settings.credentials)).id == rig.sim.app.id
    assert asked == [f"{rig.sim.api_url}/app/installations?per_page=100"]


async def test_a_wrong_proxy_address_is_named_without_its_password(rig, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://me:hunter2@127.0.0.1:port")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(errors.Unavailable, match="proxy") as raised:
        await rig.github.app()
    assert "hunter2" not in str(raised.value)


async def test_a_refused_connection_is_told_plainly(rig):
    async with Simulator() as stopped:
        url = stopped.api_url
    with pytest.raises(errors.Unavailable, match=r"reached: [\d.:]+ refused the connection"):
        await rig.github.check_app(url, rig.settings.credentials)


async def test_a_read_that_waits_for_the_pace_is_not_overtaken_by_later_ones(rig):
    reader, finished = rig.github.reader(rig.web, Priority.ACTIVE), []

    async def read(name, count):
        for _ in range(count):
            await reader.newest_runs()
        finished.append(name)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(read("many", 300))
        await rig.clock.advance(2.01)  # it has used up the burst, and takes each token as it comes
        tasks.create_task(read("one", 1))
        waited = await rig.clock.until(lambda: "one" in finished, 60)
        await rig.clock.advance(60)
    assert waited <= 2


async def test_a_runs_jobs_leave_the_cache_soon_after_they_were_last_asked_for(rig):
    rig.queue()
    reader = rig.github.reader(rig.web, Priority.ACTIVE)

    async def statuses_after(seconds):
        await rig.clock.advance(seconds)
        (listed,) = (await reader.runs(Status.QUEUED)).items
        await reader.jobs(listed.run)
        return [exchange.status for exchange in rig.requests("/actions/runs")[-2:]]

    assert await statuses_after(0) == [200, 200]
    for _ in range(3):
        assert await statuses_after(240) == [304, 304]
    assert await statuses_after(600) == [304, 200]
