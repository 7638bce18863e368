"""Webhooks that are lost, late, reversed or incomplete."""

import pytest

from app.model.health import WebhookState
from app.model.job import Feed, Status
from app.simulator import JobSpec
from tests.support.feeds import BUILD


async def test_a_queued_job_has_its_run_read_at_once_and_once(feeds):
    run = feeds.sim.runs.create(feeds.repo, JobSpec(labels=BUILD, matrix=8), event="schedule")
    await feeds.deliver(*feeds.held())
    assert feeds.queued == {job.id for job in run.jobs}
    assert (feeds.demand.work.runs[run.id].event, feeds.demand.work.runs[run.id].from_fork) == (
        "schedule",
        False,
    )
    assert len(feeds.requests(f"/runs/{run.id}")) == 1


async def test_no_run_is_read_when_it_was_announced_or_no_launch_waits_for_it(feeds):
    announced = feeds.queue()
    await feeds.deliver()
    other = feeds.queue(labels=["gpu"])
    await feeds.deliver(*feeds.held())
    assert announced.run.id in feeds.demand.work.runs
    assert feeds.queued == {announced.id, other.id}
    assert not feeds.requests("/actions/runs/")


async def test_a_job_whose_event_was_never_sent_is_found_though_webhooks_look_healthy(feeds):
    feeds.queue()
    await feeds.deliver()
    await feeds.clock.until(lambda: feeds.demand.feeds.health.webhooks is WebhookState.HEALTHY, 10)
    job = feeds.queue()
    await feeds.clock.until(lambda: job.id in feeds.queued, 30)
    assert feeds.demand.work.jobs[job.id].found_by is Feed.POLL
    assert feeds.demand.feeds.health.poll_only_jobs == 1
    await feeds.clock.until(lambda: feeds.demand.feeds.health.webhooks is WebhookState.LOSSY, 30)


async def test_repos_with_failed_deliveries_are_polled_first_after_a_downtime(stopped):
    repos = [stopped.sim.add_repo(f"acme/r{n}") for n in range(300)]
    await stopped.start()
    await stopped.stop()
    stopped.sim.webhooks.loss = 1
    jobs = [stopped.queue(repo) for repo in repos[-20::7]]
    await stopped.start()
    await stopped.clock.until(lambda: stopped.queued == {job.id for job in jobs}, 2)
    assert stopped.demand.feeds.health.failed_deliveries == 6
    assert not stopped.demand.repos.complete


async def test_the_delivery_log_is_read_again_and_each_failure_counted_once(stopped):
    feeds = await stopped.start(poll={"idle_interval": "1h"})
    feeds.queue()
    (redelivered,) = feeds.held()
    url, feeds.sim.app.webhook_url = feeds.url, None
    assert await feeds.sim.webhooks.deliver(redelivered) == 0
    feeds.sim.app.webhook_url = url
    await feeds.deliver(redelivered)
    feeds.sim.runs.finish(feeds.sim.runs.jobs[min(feeds.queued)])
    await feeds.deliver()
    await feeds.clock.advance(700)
    feeds.sim.webhooks.loss = 1
    job = feeds.queue()
    await feeds.clock.until(lambda: job.id in feeds.queued, 61)
    await feeds.clock.advance(200)
    assert feeds.demand.feeds.health.failed_deliveries == 2  # the run's event and the job's


async def test_a_late_or_repeated_event_adds_no_demand(feeds):
    job = feeds.queue()
    late = feeds.held()
    await feeds.clock.until(lambda: feeds.queued, 61)
    await feeds.deliver(*late, *late)
    assert feeds.queued == {job.id}
    assert feeds.demand.feeds.health.poll_only_jobs == 0
    feeds.sim.runs.finish(job)
    await feeds.clock.until(lambda: not feeds.demand.work.jobs, 30)
    await feeds.stop()
    await feeds.start(poller=False)
    await feeds.deliver(*late)
    assert not feeds.demand.work.jobs


@pytest.mark.parametrize(("events", "outcome"), [(2, "in_progress"), (3, "success")])
async def test_events_in_reverse_never_move_a_job_back(stopped, events, outcome):
    feeds = await stopped.start(poller=False)
    job = feeds.queue()
    feeds.sim.runs.finish(job)
    await feeds.deliver(*reversed(feeds.held()[:events]))
    assert await feeds.outcome(job) == outcome
    assert len(await feeds.demand.work.timeline(job.id)) == 1


async def test_a_job_whose_completion_was_lost_is_read_and_keeps_its_true_result(feeds):
    job = feeds.queue()
    feeds.sim.runs.start(job)
    await feeds.deliver()
    feeds.sim.runs.finish(job, "failure")
    await feeds.clock.until(lambda: not feeds.demand.work.jobs, 30)
    assert await feeds.outcome(job) == "failure"
    assert [(step.status, step.feed) for step in await feeds.demand.work.timeline(job.id)] == [
        (Status.QUEUED, Feed.WEBHOOK),
        (Status.IN_PROGRESS, Feed.WEBHOOK),
        (Status.COMPLETED, Feed.POLL),
    ]


async def test_a_lost_completion_is_mended_in_a_repo_that_no_pool_serves(stopped):
    feeds = await stopped.start(pools={"build": {"repos": ["other/*"]}})
    job = feeds.queue()
    await feeds.deliver()
    assert feeds.queued and not feeds.requests("/actions/") and feeds.demand.repos.complete
    feeds.sim.runs.finish(job)
    await feeds.clock.until(lambda: not feeds.demand.work.jobs, 700, step=30)
    assert await feeds.outcome(job) == "success"


async def test_an_event_without_its_job_is_counted_and_the_repo_is_read(feeds):
    job = feeds.queue()
    (delivery,) = feeds.held()
    delivery.payload["workflow_job"] = None
    await feeds.deliver(delivery)
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 2)
    assert feeds.demand.feeds.health.unusable_deliveries == 1


async def test_labels_missing_from_an_event_are_read(feeds):
    job = feeds.queue()
    (delivery,) = feeds.held()
    delivery.payload["workflow_job"]["labels"] = []
    await feeds.deliver(delivery)
    assert feeds.demand.work.jobs[job.id].labels == BUILD
    assert job.run.id in feeds.demand.work.runs


@pytest.mark.parametrize("installation", [None, {}, {"id": 0}])
async def test_an_unusable_installation_id_is_looked_up_and_replaces_nothing(feeds, installation):
    new = feeds.sim.add_repo("acme/new")
    jobs = [feeds.queue(), feeds.queue(new)]
    for delivery in feeds.held():
        delivery.payload["installation"] = installation
        await feeds.deliver(delivery)
    await feeds.clock.until(lambda: all(job.run.id in feeds.demand.work.runs for job in jobs), 2)
    assert {r.installation_id for r in feeds.demand.repos.directory.repos.values()} == {
        feeds.installation.id
    }
    assert feeds.requests(f"/jobs/{jobs[0].id}")
    assert not feeds.requests("/installations/0")


async def test_webhooks_that_go_quiet_while_polling_finds_jobs_are_reported(feeds):
    await feeds.clock.advance(5)
    for _ in range(3):
        feeds.queue()
    await feeds.clock.until(lambda: feeds.demand.feeds.health.webhooks is WebhookState.QUIET, 90)
    await feeds.deliver()
    await feeds.clock.until(lambda: feeds.demand.feeds.health.webhooks is WebhookState.HEALTHY, 10)


async def test_polling_alone_is_a_complete_mode(stopped):
    del stopped.config["github"]["webhook_secret_file"]
    feeds = await stopped.start()
    specs = JobSpec("a", ["ubuntu-latest"], None), JobSpec("b", BUILD, None, needs=["a"])
    run = feeds.sim.runs.create(feeds.repo, *specs)
    await feeds.clock.until(lambda: feeds.demand.work.jobs, 61)
    feeds.sim.runs.finish(run.job("a"))
    await feeds.clock.until(lambda: feeds.queued == {run.job("b").id}, 16)
    assert run.status == "in_progress" and run.id in feeds.demand.work.runs
    assert feeds.demand.feeds.health.webhooks is WebhookState.OFF
