"""The fetch of finished jobs, and of cron lines."""

import json

import pytest
import yaml

from app.model.job import CronLine
from app.simulator import JobSpec
from poller.schedules import cron_lines
from tests.support.needs import corpus

DAY = 86400
NIGHTLY = """\
on:
  schedule:
    - cron: "30 15 * * 3"
      timezone: America/New_York
    - cron: 0 2 * * *
jobs:
  test: {runs-on: [self-hosted, build]}
  pack: {runs-on: {group: big, labels: gpu}}
  wide: {runs-on: [self-hosted, "${{ matrix.os }}"]}
  call: {uses: ./.github/workflows/other.yml}
"""


def backdate(feeds, age, **spec):
    return feeds.sim.runs.backdate(
        feeds.repo, JobSpec(duration=60, **spec), at=feeds.clock.now() - age
    )


async def ran(feeds):
    rows = await feeds.database.read("SELECT id FROM jobs WHERE completed_at AND started_at")
    return {id for (id,) in rows}


def done(feeds):
    return feeds.demand.feeds.health.history.repos_done == 1


async def test_history_is_fetched_past_the_search_cap_with_progress_and_across_a_restart(stopped):
    stopped.sim.limits.hourly = 15_000
    jobs = {backdate(stopped, 2000 * (n // 3 * 3 + 1)).jobs[0].id for n in range(1100)}
    backdate(stopped, 31 * DAY)
    feeds = await stopped.start(history={"backfill": "30d"})
    await feeds.clock.until(lambda: feeds.demand.feeds.health.history.fraction > 0.2, 300)
    assert not done(feeds)
    await feeds.stop()
    await feeds.start()
    await feeds.clock.until(lambda: done(feeds), 600, step=10)
    assert await ran(feeds) == jobs and not feeds.demand.work.jobs
    assert len(feeds.requests("/jobs")) < 1250
    assert feeds.demand.feeds.health.poll_only_jobs == 0


async def test_many_runs_in_one_second_are_all_fetched(stopped):
    jobs = {backdate(stopped, age).jobs[0].id for age in [10, *[DAY] * 110, 2 * DAY]}
    feeds = await stopped.start(history={"backfill": "2d"})
    await feeds.clock.until(lambda: done(feeds), 100)
    assert await ran(feeds) == jobs


async def test_jobs_that_did_not_run_are_marked_and_earlier_attempts_kept(stopped):
    runs = stopped.sim.runs
    run = runs.create(stopped.repo, JobSpec("a"), JobSpec("b"), JobSpec("c", conclusion="skipped"))
    real = [run.job("a"), run.job("b")]
    runs.finish(real[0])
    runs.finish(real[1], "failure")
    await stopped.clock.advance(60)
    runs.rerun(run, failed_only=True)
    runs.finish(run.job("b"))
    runs.cancel(stopped.queue().run)
    feeds = await stopped.start(history={"backfill": "1d"})
    await feeds.clock.until(lambda: done(feeds), 10)
    assert await ran(feeds) == {job.id for job in [*real, run.job("b")]}


async def test_history_waits_for_spare_quota_and_a_longer_backfill_extends_it(stopped):
    recent, old = (backdate(stopped, age).jobs[0].id for age in (100, 5 * DAY))
    stopped.sim.limits.spend(stopped.installation, 3100)
    feeds = await stopped.start(history={"backfill": "1d"})
    await feeds.clock.advance(3000)
    assert feeds.demand.repos.complete and not await ran(feeds)
    await feeds.clock.until(lambda: done(feeds), 700, step=10)
    assert await ran(feeds) == {recent}
    await feeds.reconfigure(history={"backfill": "7d"})
    assert await ran(feeds) == {recent, old}
    assert await feeds.demand.work.prune(feeds.clock.now() - DAY, 100) == 1
    assert await ran(feeds) == {recent}


async def test_runs_that_no_feed_saw_reach_history_later_and_no_run_is_fetched_twice(stopped):
    feeds = await stopped.start(history={"backfill": "1d"}, poll={"idle_interval": "20m"})
    between_polls, announced = feeds.queue(), feeds.queue()
    feeds.sim.runs.finish(between_polls)
    feeds.sim.webhooks.take()
    feeds.sim.runs.finish(announced)
    await feeds.deliver()
    await feeds.clock.advance(3601)
    assert await ran(feeds) == {between_polls.id, announced.id}
    assert not feeds.requests(f"/runs/{announced.run.id}/")
    await feeds.stop()
    feeds.clock.jump(3 * DAY)
    in_downtime = {backdate(feeds, 3600 + n).jobs[0].id for n in range(60)}
    backdate(feeds, 2 * DAY)
    await feeds.start()
    await feeds.clock.advance(10)
    assert await ran(feeds) == {between_polls.id, announced.id, *in_downtime} and done(feeds)


async def test_cron_lines_are_read_with_their_timezone_and_literal_labels(stopped):
    stopped.repo.workflows |= {"night ly.yml": NIGHTLY, "broken.yml": "on: {schedule: ["}
    feeds = await stopped.start()
    path, runs_on = ".github/workflows/night ly.yml", (("self-hosted", "build"), ("gpu",), (), ())
    expected = [
        CronLine(feeds.repo.id, path, "30 15 * * 3", "America/New_York", runs_on),
        CronLine(feeds.repo.id, path, "0 2 * * *", None, runs_on),
    ]
    assert await feeds.demand.backfills.cron_lines() == expected
    await feeds.stop()
    feeds.sim.traffic.reset()
    del feeds.repo.workflows["night ly.yml"]
    feeds.clock.jump(DAY - 100)
    await feeds.start()
    assert await feeds.demand.backfills.cron_lines() == expected and not feeds.requests(
        "/contents/"
    )
    await feeds.clock.advance(101)
    assert await feeds.demand.backfills.cron_lines() == []


async def test_without_permission_files_are_not_read_and_health_says_so(stopped):
    stopped.repo.workflows["nightly.yml"] = NIGHTLY
    stopped.sim.accept(stopped.installation, {"actions": "read"})
    feeds = await stopped.start()
    assert feeds.demand.feeds.health.cron_unreadable == ["acme"] and not feeds.requests(
        "/contents/"
    )
    feeds.sim.accept(feeds.installation)
    await feeds.deliver(feeds.sim.webhooks.take()[-1])
    await feeds.clock.advance(5)
    assert (
        len(await feeds.demand.backfills.cron_lines()) == 2
        and not feeds.demand.feeds.health.cron_unreadable
    )


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"- schedule",
        b"on: schedule",
        b"on: {schedule: [{cron: [1]}, x]}\njobs: {a: b}",
        b"\xff",
        b"[" * 1000,
    ],
    ids=range(6),
)
def test_a_file_that_is_no_workflow_has_no_cron_lines(text):
    assert cron_lines(1, "x.yml", text) == []


def test_real_schedules_are_read():
    for entry in json.loads(corpus("schedules.json").read_text()):
        jobs = {
            f"j{n}": {"runs-on": each} if each else {} for n, each in enumerate(entry["runs-on"])
        }
        text = yaml.safe_dump({"on": {"schedule": entry["schedule"]}, "jobs": jobs})
        lines = cron_lines(1, entry["from"], text.encode())
        expected = [(each["cron"], each.get("timezone")) for each in entry["schedule"] or []]
        assert [(line.cron, line.timezone) for line in lines] == expected
        assert not any("${{" in str(line.runs_on) for line in lines)
