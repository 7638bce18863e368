"""Listings that are stale, partial, huge or full of stale jobs."""

import pytest

from app.model.directory import Certainty
from app.simulator import JobSpec
from app.simulator.model import RefusalError
from app.simulator.rest import actions
from tests.support.feeds import BUILD

DAY = 86400


def certainty(feeds, repo=None):
    return feeds.demand.repos.coverage[(repo or feeds.repo).id].certainty


async def test_a_poll_walks_queued_runs_then_runs_in_progress_then_their_latest_jobs(stopped):
    queued, running = stopped.queue(), stopped.queue()
    stopped.sim.runs.start(running)
    feeds = await stopped.start()
    asked = [
        e.query.get("status") or e.query.get("filter") for e in feeds.requests("/actions/runs")
    ]
    assert asked == ["queued", "in_progress", "waiting", "pending", None, "latest", "latest"]
    assert (
        feeds.queued == {queued.id}
        and len(feeds.demand.work.jobs) == 2
        and feeds.demand.repos.complete
    )


@pytest.mark.parametrize("status", ["waiting", "pending"])
async def test_a_queued_job_in_a_held_run_is_found(feeds, status):
    job = feeds.queue()
    feeds.sim.runs.set_status(job.run, status)
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 301)


async def test_a_run_in_two_listings_is_read_once(stopped):
    job = stopped.queue()
    stopped.repo.runs_by_status["in_progress"].add(job.run)
    feeds = await stopped.start()
    assert feeds.queued == {job.id} and len(feeds.requests("/jobs")) == 1


async def test_empty_filtered_listings_neither_hide_a_job_nor_close_one(feeds):
    feeds.sim.faults.listing_loss = 1
    job = feeds.queue()
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 301)
    await feeds.clock.advance(600)
    assert feeds.queued == {job.id}


async def test_a_job_missing_from_its_runs_list_is_read_by_id(feeds):
    run = feeds.sim.runs.create(feeds.repo, JobSpec(labels=BUILD, matrix=2))
    await feeds.deliver()
    hidden = run.jobs.pop()
    await feeds.clock.advance(100)
    assert hidden.id in feeds.queued
    hidden.status, hidden.conclusion = "completed", "cancelled"
    await feeds.clock.until(lambda: hidden.id not in feeds.queued, 30)
    assert await feeds.outcome(hidden) == "cancelled"


@pytest.mark.parametrize("lost", [None, "workflow_run"])
async def test_a_finished_run_closes_a_job_that_reads_queued_for_ever(feeds, lost):
    job = feeds.sim.runs.startup_failure(feeds.repo, BUILD)
    deliveries = [each for each in feeds.sim.webhooks.take() if each.event != lost]
    await feeds.deliver(*deliveries)
    assert await feeds.outcome(job) == "run_ended"
    await feeds.stop()
    feeds.repo.runs_by_status["queued"].add(job.run)  # a stale search index
    await feeds.start()
    await feeds.deliver(deliveries[0])
    await feeds.clock.advance(120)
    assert await feeds.outcome(job) == "run_ended"


async def test_a_job_reopens_when_its_run_proves_to_be_unfinished(feeds):
    job = feeds.queue()
    announcement, queued = feeds.sim.webhooks.take()
    announcement.payload["workflow_run"].update(status="completed", conclusion="action_required")
    await feeds.deliver(announcement)
    await feeds.clock.advance(20)
    await feeds.deliver(queued)
    assert feeds.queued == {job.id}


async def test_a_job_queued_for_longer_than_github_allows_expires_but_may_still_run(stopped):
    job = stopped.queue()
    stopped.sim.runs.expire_queued = False
    stopped.clock.jump(28 * DAY)
    feeds = await stopped.start()
    await feeds.clock.advance(3500)
    assert feeds.queued == {job.id}
    await feeds.clock.advance(600)
    assert await feeds.outcome(job) == "expired"
    feeds.sim.runs.start(job)
    await feeds.deliver()
    assert await feeds.outcome(job) == "in_progress"


async def test_a_jump_of_our_clock_expires_nothing(feeds):
    job, true_now = feeds.queue(), feeds.clock.now
    await feeds.deliver()
    feeds.clock.now = lambda: true_now() + 3 * DAY
    await feeds.clock.advance(600)
    assert feeds.queued == {job.id} and feeds.demand.repos.complete


async def test_a_job_of_a_deleted_run_is_closed_but_not_at_the_first_404(feeds):
    job = feeds.queue()
    feeds.repo.runs.clear()
    feeds.repo.runs_by_status.clear()
    del feeds.sim.runs.by_id[job.run.id], feeds.sim.runs.jobs[job.id]
    await feeds.deliver(*feeds.held())
    await feeds.clock.advance(50)
    assert feeds.queued == {job.id}
    await feeds.clock.until(lambda: not feeds.queued, 60)
    assert await feeds.outcome(job) == "unreachable"


async def test_a_running_job_outlasts_404s_for_a_quarter_of_an_hour_in_a_row(feeds):
    feeds.sim.runs.start(job := feeds.queue())
    await feeds.deliver()
    for _ in range(2):
        await feeds.clock.advance(90)
        missing = feeds.sim.faults.fail(404, path=r"/actions/(runs|jobs)/\d")
        await feeds.clock.advance(600)
        assert missing.struck and await feeds.outcome(job) == "in_progress"
        missing.clear()
    feeds.sim.faults.fail(404, path=r"/actions/(runs|jobs)/\d")
    await feeds.clock.until(lambda: not feeds.demand.work.jobs, 1000, step=10)
    assert await feeds.outcome(job) == "unreachable"


async def test_runs_that_never_end_back_off_and_do_not_crowd_out_real_ones(stopped):
    for _ in range(80):
        stopped.sim.runs.stuck(stopped.repo, age=90 * DAY)
    stopped.queue()
    feeds = await stopped.start()
    assert len(feeds.queued) == 1
    await feeds.clock.advance(1500)
    feeds.sim.traffic.reset()
    await feeds.clock.advance(300)
    assert len(feeds.requests("/jobs")) < 120  # of 1,620 without a back-off
    job = feeds.queue()
    await feeds.clock.until(lambda: job.id in feeds.queued, 16)
    assert feeds.demand.repos.complete


async def test_a_capped_poll_is_a_lower_bound_and_500_queued_runs_are_all_seen_in_the_end(stopped):
    jobs = [stopped.queue() for _ in range(500)]
    feeds = await stopped.start()
    await feeds.clock.until(lambda: certainty(feeds) is Certainty.AT_LEAST, 10)
    assert len(feeds.queued) == 50 and not feeds.demand.repos.complete
    await feeds.clock.until(lambda: len(feeds.queued) == len(jobs), 200)


async def test_every_page_of_a_runs_jobs_is_read_even_past_the_cap(stopped):
    stopped.sim.runs.create(stopped.repo, *(JobSpec(n, BUILD, matrix=175) for n in "ab"))
    feeds = await stopped.start()
    assert (len(feeds.queued), certainty(feeds)) == (300, Certainty.AT_LEAST)
    await feeds.clock.until(lambda: len(feeds.queued) == 350, 16)


async def test_a_304_is_answered_from_the_same_runs_cached_jobs(stopped):
    jobs = [stopped.queue(name=f"job {n}") for n in range(3)]
    feeds = await stopped.start()
    feeds.sim.traffic.reset()
    await feeds.clock.advance(40)
    assert {exchange.status for exchange in feeds.requests("/actions/runs")} == {304}
    assert {j.id: j.run_id for j in feeds.demand.work.jobs.values()} == {
        j.id: j.run.id for j in jobs
    }


async def test_a_failed_read_is_unknown_and_removes_nothing(stopped):
    job, other = stopped.queue(), stopped.sim.add_repo("acme/api")
    feeds = await stopped.start()
    fault = feeds.sim.faults.fail("mixed", repo=feeds.repo)
    await feeds.clock.advance(300)
    fresh = feeds.queue(other)
    await feeds.clock.until(lambda: feeds.queued == {job.id, fresh.id}, 61)
    assert (certainty(feeds), certainty(feeds, other)) == (Certainty.UNKNOWN, Certainty.COMPLETE)
    assert feeds.demand.repos.coverage[feeds.repo.id].problem and not feeds.demand.repos.complete
    fault.clear()
    await feeds.clock.until(lambda: feeds.demand.repos.complete, 80)


async def test_one_unreadable_run_does_not_hide_the_others(stopped):
    broken, sound = stopped.queue(), stopped.queue()
    stopped.sim.faults.fail(500, path=f"/runs/{broken.run.id}/jobs")
    feeds = await stopped.start()
    assert (feeds.queued, certainty(feeds)) == ({sound.id}, Certainty.UNKNOWN)


async def test_a_prompt_poll_and_a_run_read_do_not_wait_behind_a_sweep(stopped):
    repos = [stopped.sim.add_repo(f"acme/r{n}") for n in range(400)]
    feeds = await stopped.start()
    unread = [r for r in repos if certainty(feeds, r) is Certainty.UNKNOWN]
    by_poll, by_webhook = feeds.queue(unread[-1]), feeds.queue(unread[-2])
    feeds.demand.requests.poll(by_poll.repo.id)
    await feeds.deliver(feeds.held()[-1])
    assert feeds.demand.work.runs.keys() == {by_poll.run.id, by_webhook.run.id}


@pytest.mark.parametrize("failure", [422, 502])
async def test_a_rare_listing_that_always_fails_hides_no_job(stopped, monkeypatch, failure):
    def search(call, filters, real=actions._search):
        if filters["status"] in ("waiting", "pending"):
            raise RefusalError(failure, "No")
        return real(call, filters)

    monkeypatch.setattr(actions, "_search", search)
    job = stopped.queue()
    feeds = await stopped.start()
    assert feeds.queued == {job.id} and feeds.demand.repos.complete == (failure == 422)
    await feeds.clock.until(lambda: feeds.demand.repos.complete, 16)


@pytest.mark.parametrize("failure", [404, 501])
async def test_optional_endpoints_can_fail_without_effect_on_demand(stopped, failure):
    sim = stopped.sim
    sim.limits.enabled = False
    sim.faults.fail(failure, path="/app/hook/|/workflows|/contents/|/v3/repositories/")
    jobs = [stopped.queue(sim.add_repo(f"acme/r{n}")) for n in range(5)]
    feeds = await stopped.start()
    for _ in range(8):
        assert feeds.demand.repos.complete and feeds.queued == {job.id for job in jobs}
        assert await feeds.github.runners(feeds.demand.repos.directory.repos[feeds.repo.id]) == []
        await feeds.clock.advance(0.5)
    assert failure != 404 or len(feeds.requests("/workflows")) == 6
