"""Events that do not mean what they seem to."""

from itertools import permutations

import pytest

from app.model.job import Status
from app.simulator import JobSpec
from tests.support.feeds import BUILD


def spec(name="build", **fields):
    return JobSpec(name, BUILD, duration=None, **fields)


@pytest.mark.parametrize("approved", [False, True])
async def test_a_job_behind_an_approval_is_demand_only_once_approved_in_any_order(feeds, approved):
    for order in permutations(range(2 + approved)):
        job = feeds.queue(environment="production")
        if approved:
            feeds.sim.runs.approve(job.run)
        deliveries = feeds.held()
        for index in order:
            await feeds.deliver(deliveries[index])
        assert (
            feeds.demand.work.jobs[job.id].status
            == job.status
            == ("queued" if approved else "waiting")
        )


async def test_an_early_queued_event_with_a_deployment_is_checked(feeds):
    job = feeds.queue(environment="production")
    early = feeds.held()[0]
    early.payload["deployment"] = {"id": 1}
    await feeds.deliver(early)
    assert feeds.demand.work.jobs[job.id].status is Status.WAITING


async def test_an_approval_that_the_api_shows_late_is_read_again(feeds):
    job = feeds.queue(environment="production")
    await feeds.deliver()
    await feeds.clock.advance(700)
    feeds.sim.runs.approve(job.run)
    job.status = "waiting"
    await feeds.deliver(*feeds.held())
    assert not feeds.queued
    job.status = "queued"
    await feeds.clock.until(lambda: feeds.queued, 6)


async def test_an_approval_without_a_webhook_is_found_and_the_wait_starts_then(feeds):
    job = feeds.queue(environment="production")
    await feeds.deliver()
    await feeds.clock.advance(1800)
    approved_at = feeds.clock.now()
    feeds.sim.runs.approve(job.run)
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 61)
    assert feeds.demand.work.jobs[job.id].queued_at >= approved_at


async def test_a_skipped_job_and_a_check_run_take_no_demand_away(feeds):
    run = feeds.sim.runs.create(feeds.repo, spec(), spec("optional", conclusion="skipped"))
    check = feeds.sim.runs.check_run(run, "failure")
    await feeds.deliver()
    assert feeds.queued == {run.job("build").id}
    for job in (run.job("optional"), check):
        stored = await feeds.demand.work.job(job.id)
        assert (stored.conclusion, stored.labels, stored.started_at) == (job.conclusion, (), None)


@pytest.mark.parametrize("no_runner", [(None, None), (0, "")])
async def test_a_job_cancelled_while_queued_never_ran(feeds, no_runner):
    job = feeds.queue()
    await feeds.deliver()
    feeds.sim.runs.cancel(job.run)
    (cancelled,) = feeds.held()
    cancelled.payload["workflow_job"].update(runner_id=no_runner[0], runner_name=no_runner[1])
    await feeds.deliver(cancelled)
    stored = await feeds.demand.work.job(job.id)
    assert (stored.conclusion, stored.started_at, stored.runner_name) == ("cancelled", None, None)
    assert not feeds.demand.work.jobs and feeds.demand.work.last_finished_on("") is None


@pytest.mark.parametrize("webhooks", [True, False])
async def test_rerunning_failed_jobs_is_demand_for_those_alone(feeds, webhooks):
    run = feeds.sim.runs.create(feeds.repo, spec("flaky"), spec("sound", matrix=5))
    for job in run.jobs:
        feeds.sim.runs.finish(job, "failure" if job.name == "flaky" else "success")
    await feeds.deliver()
    await feeds.clock.advance(60)
    for _ in range(40):  # which push the run off the first page of an unfiltered listing
        feeds.sim.runs.backdate(feeds.repo, spec(), at=feeds.clock.now())
    feeds.sim.runs.rerun(run, failed_only=True)
    await (feeds.deliver() if webhooks else feeds.clock.advance(30))
    assert [(job.id, job.run_attempt) for job in feeds.demand.work.jobs.values()] == [
        (run.job("flaky").id, 2)
    ]
    carried = await feeds.demand.work.job(run.job("sound (1)").id)
    assert (carried.conclusion, carried.started_at) == ("success", None)


async def test_jobs_held_by_max_parallel_all_stay_demand(feeds):
    feeds.sim.runs.create(feeds.repo, spec(matrix=51, max_parallel=1))
    await feeds.deliver()
    await feeds.clock.advance(600)
    assert len(feeds.queued) == 51


async def test_a_run_held_by_a_concurrency_group_is_no_demand_until_released(feeds):
    run = feeds.sim.runs.create(feeds.repo, spec(), held=True)
    await feeds.clock.advance(1200)
    assert not feeds.demand.work.jobs and feeds.demand.repos.complete
    feeds.sim.runs.release(run)
    await feeds.clock.until(lambda: feeds.queued == {run.jobs[0].id}, 61)


@pytest.mark.parametrize("status", ["pending", "requested", "something_new"])
async def test_a_job_in_any_other_state_is_shown_and_watched_but_is_no_demand(feeds, status):
    job = feeds.queue()
    job.status = status
    await feeds.clock.until(lambda: feeds.demand.work.jobs, 61)
    assert not feeds.queued
    job.status = "queued"
    await feeds.clock.until(lambda: feeds.queued, 16)


async def test_jobs_of_reusable_workflows_belong_to_the_caller_and_may_share_a_name(feeds):
    jobs = [feeds.queue(name="deploy / deploy") for _ in range(2)]
    for delivery in feeds.held():
        delivery.payload["workflow_job"]["run_url"] = "https://example.invalid/repos/other/shared"
        await feeds.deliver(delivery)
    assert {(j.id, j.repo_id) for j in feeds.demand.work.jobs.values()} == {
        (j.id, feeds.repo.id) for j in jobs
    }
    assert feeds.demand.work.runs.keys() == {job.run.id for job in jobs}


async def test_a_job_needs_no_self_hosted_label_and_unmatched_labels_are_kept(stopped):
    feeds = await stopped.start(pools={"bot": {"labels": ["Dependabot"], "default_labels": False}})
    bot, unmatched = feeds.queue(labels=["dependabot"]), feeds.queue(labels=["tpu"])
    await feeds.deliver(*feeds.held())
    assert feeds.demand.work.runs.keys() == {bot.run.id}
    assert feeds.demand.work.jobs[unmatched.id].labels == ("tpu",)


async def test_a_job_that_names_only_a_runner_group_is_read_again_but_not_for_ever(feeds):
    job = feeds.queue(labels=[])
    await feeds.deliver()
    await feeds.clock.advance(600)
    assert feeds.demand.work.jobs[job.id].labels == ()
    assert 1 <= len(feeds.requests(f"/jobs/{job.id}")) <= 2


@pytest.mark.parametrize(
    ("private", "run", "from_fork"),
    [
        (True, {"event": "pull_request"}, False),
        (True, {"fork": True}, True),
        (True, {"fork": True, "event": "pull_request_target"}, True),
        (True, {"event": "workflow_run"}, False),
        (False, {"fork": True, "event": "workflow_run"}, True),
    ],
)
async def test_a_run_that_may_hold_a_forks_code_counts_as_a_fork(feeds, private, run, from_fork):
    feeds.sim.set_private(feeds.repo, private)
    by_webhook = feeds.sim.runs.create(feeds.repo, spec(), **run)
    await feeds.deliver()
    by_read = feeds.sim.runs.create(feeds.repo, spec(), **run)
    await feeds.deliver(*feeds.held())
    assert [feeds.demand.work.runs[each.id].from_fork for each in (by_webhook, by_read)] == [
        from_fork
    ] * 2


async def test_a_run_without_a_head_repository_counts_as_a_fork(feeds):
    job = feeds.queue()
    announcement, queued = feeds.sim.webhooks.take()
    announcement.payload["workflow_run"]["head_repository"] = None
    await feeds.deliver(announcement, queued)
    assert feeds.demand.work.runs[job.run.id].from_fork


async def test_a_second_attempt_is_served_although_its_payloads_do_not_number_it(feeds):
    run = feeds.queue().run
    feeds.sim.runs.cancel(run)
    feeds.sim.webhooks.take()
    feeds.sim.runs.rerun(run)
    for status in ("queued", "in_progress"):
        (delivery,) = feeds.held()
        del delivery.payload["workflow_job"]["run_attempt"]
        await feeds.deliver(delivery)
        assert await feeds.outcome(run.jobs[0]) == status
        if status == "queued":
            feeds.sim.runs.start(run.jobs[0])
