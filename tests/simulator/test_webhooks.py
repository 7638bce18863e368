import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from gidgethub import sansio

from app.simulator import JobSpec


@pytest.fixture
async def received(sim):
    events = []

    async def receive(request):
        body = await request.read()
        events.append(sansio.Event.from_http(request.headers, body, secret=sim.app.webhook_secret))
        return web.Response(status=202)

    app = web.Application()
    app.router.add_post("/webhook", receive)
    async with TestServer(app) as server:
        sim.app.webhook_url = str(server.make_url("/webhook"))
        yield events


@pytest.mark.parametrize("content_type", ["json", "form"])
async def test_deliveries_are_signed_and_in_order(sim, repo, received, content_type):
    sim.app.content_type = content_type
    sim.runs.finish(sim.queue(repo))
    await sim.webhooks.drain()
    actions = [each.data["action"] for each in received if each.event == "workflow_job"]
    assert actions == ["queued", "in_progress", "completed"]
    assert {attempt.status_code for attempt in sim.webhooks.log} == {202}


async def test_deliveries_can_be_lost_repeated_and_reordered(sim, repo, received, advance):
    sim.app.events = ["workflow_job"]
    sim.webhooks.loss, sim.webhooks.repeat, sim.webhooks.delay = 0.3, 0.3, (1, 60)
    sim.runs.create(repo, JobSpec(matrix=40))
    await sim.webhooks.drain()
    assert received == []
    advance(60)
    await sim.webhooks.drain()
    ids = [each.data["workflow_job"]["id"] for each in received]
    lost = sum(not attempt.ok for attempt in sim.webhooks.log)
    assert ids != sorted(ids) and len(ids) > len(set(ids)) == 40 - lost < 40


async def test_held_deliveries_arrive_when_the_test_says(sim, repo, received):
    sim.webhooks.hold = True
    sim.queue(repo)
    for delivery in reversed(sim.webhooks.take()):
        assert await sim.webhooks.deliver(delivery) == 202
    assert [each.event for each in received] == ["workflow_job", "workflow_run"]


async def test_an_app_hears_only_of_repos_that_it_may_read(sim, repo, installation):
    sim.select(installation, [repo])
    sim.webhooks.hold = True
    sim.queue(sim.add_repo("acme/other"))
    installation.permissions.pop("actions")
    sim.queue(repo)
    assert sim.webhooks.take() == []


async def test_the_log_is_paged_by_cursor_and_a_redelivery_keeps_its_guid(sim, api, repo, received):
    sim.webhooks.loss = 1
    sim.runs.create(repo, JobSpec(matrix=2))
    first = await api("/app/hook/deliveries?per_page=2")
    second = await api(first.next)
    ids = [row["id"] for row in first.body + second.body]
    assert ids == sorted(set(ids), reverse=True) and len(ids) == 3 and len(str(ids[0])) == 19

    await api(f"/app/hook/deliveries/{ids[0]}/attempts", "POST")
    await sim.webhooks.drain()
    [row] = (await api("/app/hook/deliveries?status=success")).body
    assert row["guid"] == first.body[0]["guid"] == received[0].delivery_id
    assert row["redelivery"]
