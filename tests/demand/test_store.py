"""The merge rule's timing, and what the store tells the rest of the daemon."""

from dataclasses import replace

import pytest

from app.demand import mirror
from app.model.job import Feed, Job, Run, Status
from app.model.merge import Observation, Presumed


@pytest.fixture
async def rig(stopped):
    return await stopped.start(poller=False)


def job(status, id=1, **fields):
    return replace(Job(id, 1, 1, "build", ("build",), Status(status), 100.0), **fields)


async def webhook(rig, *jobs, runs=()):
    await rig.demand.work.observe(Observation(Feed.WEBHOOK, jobs, runs))


@pytest.mark.parametrize(
    ("stored", "read", "lead", "result"),
    [
        ("waiting", "queued", -1, "waiting"),
        ("waiting", "queued", 1, "queued"),
        ("queued", "waiting", -1, "queued"),
        ("queued", "waiting", 1, "waiting"),
        ("queued", "in_progress", -1, "in_progress"),
        ("in_progress", "queued", -1, "in_progress"),
        ("in_progress", "queued", 1, "in_progress"),  # the API lags
        ("in_progress", "queued", 60, "queued"),  # its runner never picked it up
        ("completed", "queued", 60, "completed"),
    ],
)
async def test_a_read_undoes_only_what_it_was_late_enough_to_see(rig, stored, read, lead, result):
    await webhook(rig, job(stored))
    read_at = rig.clock.monotonic() + lead
    await rig.demand.work.observe(Observation(Feed.POLL, [job(read)], read_at=read_at, proven=True))
    assert (await rig.demand.work.job(1)).status == result


async def test_a_finished_run_closes_only_its_own_attempt_and_githubs_result_prevails(rig):
    await webhook(rig, job("in_progress"), job("queued", 2, run_attempt=2))
    await webhook(rig, runs=[Run(1, 1, "push", False, Status.COMPLETED)])
    assert rig.demand.work.jobs.keys() == {2}
    await webhook(rig, job("completed", conclusion="failure", completed_at=200.0))
    assert (await rig.demand.work.job(1)).conclusion == "failure"


async def test_giving_up_spares_a_job_that_changed_meanwhile(rig):
    await webhook(rig, job("in_progress"))
    await rig.demand.work.give_up([job("queued")], Presumed.EXPIRED, rig.clock.monotonic() - 1)
    assert 1 in rig.demand.work.jobs


async def test_a_runners_latest_job_is_remembered_and_each_start_is_told_once(rig):
    started = []
    rig.demand.work.on_commit(lambda batch: started.extend(job.id for job in batch.started))
    first = job("in_progress", runner_name="r", started_at=110.0)
    second = job("in_progress", 2, runner_name="r", started_at=150.0)
    for each in (
        first,
        second,
        second,
        replace(first, status=Status.COMPLETED, completed_at=140.0),
    ):
        await webhook(rig, each)
    assert rig.demand.work.running_on("r")[0] == second and started == [1, 2]


async def test_news_of_nothing_writes_nothing_and_wakes_nobody(rig):
    jobs, runs = [job("queued"), job("completed", 2, completed_at=1.0)], [Run(1, 1, "push", False)]
    await webhook(rig, *jobs, runs=runs)
    await rig.database.write("PRAGMA query_only = ON")
    woken = []
    rig.demand.changed.connect(lambda: woken.append(True))
    await rig.demand.work.observe(Observation(Feed.POLL, jobs, runs, rig.clock.monotonic()))
    assert not woken


async def test_a_finished_job_that_memory_has_dropped_stays_finished(rig, monkeypatch):
    monkeypatch.setattr(mirror, "_FINISHED_KEPT", 1)
    await webhook(rig, *(job("completed", id, completed_at=200.0) for id in (1, 2)))
    await webhook(rig, job("queued", 1), job("queued", 2), job("queued", 3))
    assert rig.demand.work.jobs.keys() == {3}
    await rig.stop()
    await rig.start(poller=False)
    await webhook(rig, job("queued", 2))
    assert rig.demand.work.jobs.keys() == {3}
