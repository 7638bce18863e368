"""Hints bring a job forward, within the budget, and the sweep finds it without them."""

import pytest

from app.simulator import JobSpec
from tests.bench.polling import WORKFLOW, first_job, office
from tests.support.feeds import BUILD, open_feeds

NIGHTLY = """
on: {schedule: [{cron: "30 2 * * *", timezone: Asia/Kolkata}, {cron: "not cron"}]}
jobs: {build: {runs-on: [self-hosted, build]}}
"""


@pytest.fixture
async def hinted(tmp_path):
    async with open_feeds(tmp_path, hints=True) as feeds:
        yield feeds


async def test_a_push_and_a_needed_jobs_end_get_a_runner_in_seconds():
    async with office(100, 0.3, hints=True) as at:
        await at.start()
        await at.feeds.clock.advance(30)
        first, second = await at.pushes(5)
        assert max(first) < 8 and max(second) < 4
        assert 30 < at.sim.limits.peak_time_per_minute <= 45


async def test_a_pull_request_shows_in_the_count_of_open_issues(hinted):
    feeds = await hinted.start(poll={"idle_interval": "60s"})
    await feeds.clock.advance(5)
    feeds.sim.runs.open_pull_request(feeds.repo, WORKFLOW[0])
    await feeds.clock.until(lambda: feeds.queued, 4)


async def test_a_repo_is_watched_for_a_pull_request_for_15_minutes_after_a_push(hinted):
    hinted.sim.runs.open_issues_lag = None
    pushed = [hinted.repo, hinted.sim.add_repo("acme/api")]
    for repo in pushed:
        repo.pushed_at = hinted.clock.now() - 840
    feeds = await hinted.start()
    await feeds.clock.advance(10)
    feeds.sim.runs.open_pull_request(feeds.repo, WORKFLOW[0])
    await feeds.clock.until(lambda: feeds.queued, 8)
    await feeds.clock.advance(90)
    feeds.sim.traffic.reset()
    await feeds.clock.advance(60)
    assert len(feeds.requests("/api/actions/runs")) == 2  # one poll of the sweep


async def test_a_slow_listing_of_repos_is_read_less_often_and_leaves_the_sweep_its_pace():
    async with office(100, 0.1, hints=True) as at:
        at.sim.limits.time_per_listed_repo = 0.04
        await at.start()
        await at.feeds.clock.advance(120)
        projection = at.feeds.demand.feeds.health.projections[at.feeds.installation.id]
        assert 15 < projection.push_interval < 20 and projection.idle_interval < 70
        assert at.sim.limits.peak_time_per_minute <= 45
        await at.feeds.stop()
        await at.feeds.clock.advance(10)


async def test_a_listing_of_repos_that_times_out_is_read_in_smaller_pages():
    async with office(60, 0.01, hints=False) as at:
        at.sim.limits.time_per_listed_repo = 0.25
        await at.start()
        await at.feeds.clock.until(lambda: len(at.feeds.demand.repos.coverage) == 60, 90)
        await at.feeds.stop()
        await at.feeds.clock.advance(10)


async def test_the_sweep_finds_a_push_that_no_hint_tells_of(hinted):
    hinted.sim.runs.pushed_at_lag = None
    feeds = await hinted.start()
    feeds.sim.runs.push(feeds.repo, JobSpec(labels=BUILD))
    assert await feeds.clock.until(lambda: feeds.queued, 61) > 30


async def test_a_storm_of_pushes_keeps_to_the_time_limit_and_starves_no_quiet_repo():
    async with office(40, 0.3, hints=True) as at:
        *busy, quiet = at.repos
        await at.start()
        await at.feeds.clock.advance(100)
        for second in range(400):
            at.sim.runs.push(busy[second % 20], JobSpec(labels=["ubuntu-latest"]))
            if second == 60:
                job = at.sim.runs.create(quiet, WORKFLOW[0], event="workflow_dispatch").jobs[0]
            await at.feeds.clock.advance(1)
        assert job.started_at and at.sim.limits.peak_time_per_minute <= 45


async def test_hints_keep_to_a_part_of_the_share(hinted):
    hinted.sim.limits.hourly = 1200
    feeds = await hinted.start()
    for _ in range(300):  # pushes that start no workflow
        feeds.repo.pushed_at = feeds.clock.now()
        await feeds.clock.advance(2)
    charged = [e for e in feeds.requests("/installation/") if e.status == 200]
    assert 100 < len(charged) <= 100 + 30 + 11  # at once, in ten minutes, and discovery's own


async def test_healthy_webhooks_turn_the_hints_off(hinted):
    feeds = await hinted.start()
    await feeds.post("ping", {})
    await feeds.clock.advance(10)
    feeds.sim.traffic.reset()
    await feeds.clock.advance(120)
    assert len(feeds.requests("/installation/")) == 2


async def test_a_late_scheduled_run_is_looked_for(hinted):
    hinted.repo.workflows["nightly.yml"] = NIGHTLY
    hinted.clock.jump(21 * 3600 - 30 - hinted.clock.now() % 86400)  # 02:29:30 there
    feeds = await hinted.start(poll={"idle_interval": "30m"})
    await feeds.clock.advance(100)
    feeds.sim.runs.create(feeds.repo, JobSpec(labels=BUILD), event="schedule")
    await feeds.clock.until(lambda: feeds.queued, 11)


async def test_a_job_that_is_queued_at_the_first_start_does_not_wait_for_the_sweep():
    assert await first_job(pushed_at_moves=True) < 15


async def test_after_a_restart_repos_with_recent_jobs_are_read_first(stopped):
    repo = [stopped.sim.add_repo(f"acme/r{n}") for n in range(300)][200]
    stopped.sim.webhooks.take()
    feeds = await stopped.start()
    feeds.sim.runs.finish(feeds.queue(repo))
    await feeds.deliver()
    await feeds.stop()
    job = feeds.queue(repo)
    assert (await feeds.start()).queued == {job.id}


async def test_polling_alone_sees_jobs_that_fail_before_they_start(feeds):
    feeds.repo.owner.billing_blocked = True
    for _ in range(3):
        feeds.queue()
    await feeds.clock.advance(700)
    assert feeds.demand.feeds.health.unstarted[feeds.installation.id].count == 3
    assert len(feeds.requests("/jobs")) == 3


async def test_with_slow_replies_the_sweep_alone_finds_new_runs_and_old_ones_run_again():
    async with office(100, 0.3, hints=True) as at:
        fresh, old = at.repos[50:52]
        again = at.sim.runs.backdate(old, WORKFLOW[0], at=at.sim.now() - 86400)
        await at.start()
        for _ in range(30):
            at.sim.runs.backdate(old, WORKFLOW[0], at=at.sim.now() - 3600)
        await at.feeds.clock.advance(30)
        job = at.sim.runs.create(fresh, WORKFLOW[0], event="workflow_dispatch").jobs[0]
        at.sim.runs.rerun(again)
        await at.feeds.clock.until(lambda: job.started_at, 130)
        await at.feeds.clock.until(lambda: again.jobs[0].started_at, 600)
