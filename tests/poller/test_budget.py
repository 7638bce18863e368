"""Polling within the quota, and through rate limits and outages."""

import random

import pytest

from app.github.errors import GitHubError
from app.model.health import WebhookState
from app.model.roster import Certainty
from app.settings.tree import Poll
from poller.projection import Load, project


async def launch(feeds, name="runner"):
    repo = feeds.demand.roster.repos[feeds.repo.id]
    return await feeds.github.register_jit(repo, name, ["build"], 1)


async def test_polling_keeps_to_its_share_however_much_changes(stopped):
    stopped.sim.limits.hourly = 400
    feeds = await stopped.start(poll={"interval": "1s", "budget_share": 0.25})
    job = feeds.queue()
    for _ in range(118):
        feeds.sim.runs.finish(job)
        job = feeds.queue()
        await feeds.clock.advance(30)
    assert 80 < feeds.sim.limits.used(feeds.installation) <= 100
    assert await launch(feeds)


async def test_the_end_of_the_quota_is_kept_for_launches(feeds):
    feeds.sim.limits.spend(feeds.installation, 4600)
    await feeds.clock.advance(200)
    feeds.sim.traffic.reset()
    job = feeds.queue()
    await feeds.deliver(*feeds.held())
    await feeds.clock.advance(600)
    assert [exchange.path for exchange in feeds.requests("/repos/")] == [
        f"/repos/acme/web/actions/runs/{job.run.id}"
    ]
    assert "kept for more urgent" in feeds.demand.coverage[feeds.repo.id].problem
    assert await launch(feeds)


async def test_a_spent_quota_means_unknown_and_nothing_is_asked_until_it_resets(feeds):
    job = feeds.queue()
    await feeds.deliver()
    feeds.sim.limits.spend(feeds.installation)
    await feeds.clock.advance(3500)
    assert feeds.sim.traffic.rate_limited == 1 and feeds.queued == {job.id}
    assert feeds.demand.coverage[feeds.repo.id].certainty is Certainty.UNKNOWN
    await feeds.clock.until(lambda: feeds.demand.complete, 130)


async def test_retry_after_pauses_every_loop(stopped):
    for n in range(5):
        stopped.queue(stopped.sim.add_repo(f"acme/r{n}"))
    feeds = await stopped.start(poll={"interval": "2s", "idle_interval": "5s"})
    feeds.sim.faults.fail("secondary", path="/actions/", times=1)
    await feeds.clock.until(lambda: feeds.sim.traffic.rate_limited, 5, step=0.1)
    feeds.sim.traffic.reset()
    feeds.queue()
    await feeds.deliver(*feeds.held())
    await feeds.clock.advance(59)
    assert not feeds.sim.traffic.by_installation[feeds.installation.id]
    await feeds.clock.until(lambda: feeds.demand.complete and len(feeds.demand.runs) == 6, 5)


async def test_an_outage_is_probed_gently_and_launches_recover_with_github(stopped):
    for n in range(30):
        stopped.queue(stopped.sim.add_repo(f"acme/r{n}"))
    feeds = await stopped.start()
    await feeds.clock.until(lambda: feeds.demand.complete, 60)
    outage = feeds.sim.faults.fail(503)
    await feeds.clock.advance(300)
    feeds.sim.traffic.reset()
    await feeds.clock.advance(600)
    assert feeds.sim.traffic.total < 100 and len(feeds.queued) == 30
    with pytest.raises(GitHubError):
        await launch(feeds)
    outage.clear()
    await feeds.clock.advance(1.1)
    assert await launch(feeds)
    await feeds.clock.until(lambda: feeds.demand.complete, 80)


async def test_polling_slows_while_webhooks_prove_healthy(feeds):
    def intervals():
        projection = feeds.demand.health.projections[feeds.installation.id]
        return projection.interval, projection.idle_interval, projection.stretched

    await feeds.clock.advance(5)
    assert intervals() == (15, 60, False)
    feeds.queue()
    await feeds.deliver()
    await feeds.clock.advance(5)
    assert intervals() == (22.5, 240, False)


@pytest.mark.parametrize("limit", [None, 5000, 12_500])
@pytest.mark.parametrize("load", [Load(0, 5000, 0), Load(50, 950, 50), Load(3000, 1, 9000)])
def test_too_many_repos_stretch_the_interval_visibly(load, limit):
    projection = project(load, Poll(), limit, webhooks_healthy=False)
    assert projection.stretched and projection.idle_interval > 60
    assert projection.worst_per_hour <= 540 * 60
    assert limit is None or projection.steady_per_hour <= limit / 2


async def test_a_thousand_repos_stay_within_half_the_quota_and_lost_webhooks_are_found(stopped):
    sim, choose = stopped.sim, random.Random(1).choice
    repos = [stopped.repo, *(sim.add_repo(f"acme/r{n}") for n in range(999))]
    jobs = {repo: stopped.queue(repo) for repo in repos[::20]}
    feeds = await stopped.start(history={"backfill": "30d"})
    await feeds.deliver()
    await feeds.clock.advance(120)
    began, most_used, delays = feeds.clock.now(), 0, []

    def measure(_):
        nonlocal most_used
        most_used = max(most_used, sim.limits.used(feeds.installation))

    sim.traffic.observers.append(measure)
    for step in range(360):
        repo = choose(list(jobs))
        sim.runs.finish(jobs[repo])
        job = jobs[repo] = feeds.queue(repo)
        if step % 40 in (5, 6):
            sim.webhooks.take()
            delays.append(await feeds.clock.until(lambda job=job: job.id in feeds.queued, 30))
        else:
            await feeds.deliver()
        await feeds.clock.advance(began + 30 * (step + 1) - feeds.clock.now())
    print(most_used, delays, sim.traffic.total, sim.traffic.by_route, feeds.demand.health)
    assert most_used <= 12_500 / 2 and sim.traffic.rate_limited == 0
    assert feeds.demand.complete and feeds.queued == {job.id for job in jobs.values()}
    assert feeds.demand.health.projections[feeds.installation.id].stretched
    assert feeds.demand.health.webhooks is not WebhookState.QUIET
