"""Polling within the quota, and through rate limits and outages."""

import itertools

import pytest

from app.github.budget import Priority
from app.github.errors import GitHubError
from app.model.directory import Certainty, Repo
from app.settings.tree import Poll
from poller.projection import Load, project


async def launch(feeds, name="runner"):
    repo = feeds.demand.repos.directory.repos[feeds.repo.id]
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
    assert "kept for more urgent" in feeds.demand.repos.coverage[feeds.repo.id].problem
    assert await launch(feeds)


async def test_a_spent_quota_means_unknown_and_only_the_quota_is_read_until_it_resets(feeds):
    job = feeds.queue()
    await feeds.deliver()
    feeds.sim.limits.spend(feeds.installation)
    await feeds.clock.advance(3500)
    assert feeds.sim.traffic.rate_limited == 1 and feeds.queued == {job.id}
    assert feeds.demand.repos.coverage[feeds.repo.id].certainty is Certainty.UNKNOWN
    await feeds.clock.until(lambda: feeds.demand.repos.complete, 130)


def misreport(feeds, change):
    """Have the rate-limit headers of the nth reply from now say `change(n)`."""
    headers, count = feeds.sim.limits.headers, itertools.count()
    feeds.sim.limits.headers = lambda installation: (
        headers(installation) | {f"x-ratelimit-{k}": str(v) for k, v in change(next(count)).items()}
    )


@pytest.mark.parametrize("remaining", [0, 300])
async def test_one_low_reading_holds_polls_and_launches_back_for_seconds(feeds, remaining):
    misreport(feeds, lambda n: {} if n else {"remaining": remaining})
    await launch(feeds, "first")
    job = feeds.queue()
    await feeds.clock.advance(10)
    assert await launch(feeds)
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 60)
    assert feeds.github.quotas[feeds.installation.id].remaining > 4000


async def test_a_low_quota_stays_reported_while_launches_succeed(feeds):
    feeds.sim.limits.spend(feeds.installation, 4600)
    await feeds.clock.advance(200)
    since = feeds.github.errors[feeds.installation.id].since
    for n in range(12):
        await feeds.clock.advance(11)
        await launch(feeds, f"runner-{n}")
        assert feeds.github.errors[feeds.installation.id].since == since


async def test_alternating_reset_times_do_not_renew_the_share(stopped):
    stopped.sim.limits.hourly, began = 400, int(stopped.clock.now())
    misreport(stopped, lambda n: {"reset": began + (1500 if n % 2 else 3600)})
    feeds = await stopped.start(poll={"interval": "1s", "budget_share": 0.25})
    for _ in range(40):
        feeds.queue()
        await feeds.clock.advance(15)
    assert 40 < feeds.sim.limits.used(feeds.installation) <= 65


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
    await feeds.clock.until(
        lambda: feeds.demand.repos.complete and len(feeds.demand.work.runs) == 6, 5
    )


async def test_an_outage_is_probed_gently_and_launches_recover_with_github(stopped):
    for n in range(30):
        stopped.queue(stopped.sim.add_repo(f"acme/r{n}"))
    feeds = await stopped.start()
    await feeds.clock.until(lambda: feeds.demand.repos.complete, 60)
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
    await feeds.clock.until(lambda: feeds.demand.repos.complete, 80)


async def test_polling_slows_while_webhooks_prove_healthy(feeds):
    def intervals():
        projection = feeds.demand.feeds.health.projections[feeds.installation.id]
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


@pytest.mark.parametrize("start", [0.1, 0.9])
async def test_each_hour_brings_a_fresh_share(stopped, start):
    await stopped.clock.advance(start)
    feeds = await stopped.start(poller=False)
    await feeds.github.repos(feeds.installation.id, Priority.ACTIVE)
    await feeds.clock.advance(3600.05)
    await feeds.github.runners(Repo(feeds.repo.id, "acme/web", feeds.installation.id))
    quota = feeds.github.quotas[feeds.installation.id]
    assert (quota.polling_spent, quota.remaining) == (0, 4999)


async def test_urgent_reads_do_not_wait_while_polls_use_up_the_pace(stopped):
    repos = [stopped.sim.add_repo(f"acme/r{n}") for n in range(30)]
    for repo in repos:
        stopped.queue(repo)
    stopped.sim.webhooks.take()
    feeds = await stopped.start(poll={"interval": "1s"})
    await feeds.clock.advance(3)
    jobs = [feeds.queue(repo) for repo in repos * 2]
    await feeds.deliver(*feeds.held())
    assert {job.run.id for job in jobs} <= feeds.demand.work.runs.keys()
    for job in jobs[:30]:
        feeds.demand.requests.job(feeds.demand.work.jobs[job.id])
    await feeds.clock.settle()
    assert len(feeds.requests("/actions/jobs/")) == 30
