"""A job's steps, from what GitHub sends to what is stored."""

import pytest

from app.model.job import JobStep
from app.model.size import JobKind
from app.simulator import JobSpec
from app.store.steps import latest_timed_runs, steps_of
from tests.support.feeds import BUILD

STEPS = {"Check out": 5, "Build": 60, "Test": 30}


@pytest.fixture
async def rig(stopped):
    return await stopped.start(poller=False)


async def stored(rig, job):
    """Each step's name, its times from the job's start, and its conclusion."""
    start = int(job.started_at)
    return [
        (name, began and began - start, ended and ended - start, conclusion)
        for name, began, ended, conclusion in await steps_of(rig.database, job.id)
    ]


async def started(rig):
    job = rig.queue(steps=STEPS)
    rig.sim.runs.start(job)
    await rig.deliver()
    return job


async def test_the_steps_of_a_failed_job_are_stored_and_a_late_delivery_does_not_undo_them(rig):
    job = rig.queue(steps=STEPS)
    rig.sim.runs.start(job)
    early = rig.held()
    await rig.clock.advance(25)
    rig.sim.runs.finish(job, "failure")
    await rig.deliver()
    await rig.stop()
    await rig.start(poller=False)
    await rig.deliver(*early)
    assert await stored(rig, job) == [
        ("Set up job", 0, 0, "success"),
        ("Check out", 0, 5, "success"),
        ("Build", 5, 25, "failure"),
        ("Test", 25, 25, "skipped"),
    ]


async def test_the_steps_of_a_running_job_only_move_forward(rig):
    job = rig.queue(steps=STEPS)
    rig.sim.runs.start(job)
    first = rig.held()[-1]
    await rig.deliver(first)
    await rig.clock.advance(10)
    later = first.payload | {"workflow_job": rig.sim.shapes.job(job)}
    assert await rig.post("workflow_job", later) == 200
    await rig.deliver(first)
    assert (await stored(rig, job))[2:] == [("Build", 5, None, None), ("Test", None, None, None)]
    assert rig.demand.work.jobs[job.id].steps == ()


async def test_odd_steps_do_not_lose_their_job(rig):
    job = await started(rig)
    rig.sim.runs.finish(job)
    [payload] = [delivery.payload for delivery in rig.held()]
    payload["workflow_job"]["steps"] = [
        None,
        {"name": "bad", "started_at": "yesterday"},
        {"name": "x" * 5000, "started_at": "0001-01-01T00:00:00Z", "conclusion": "skipped"},
    ]
    assert await rig.post("workflow_job", payload) == 200
    assert await rig.outcome(job) == "success"
    assert await steps_of(rig.database, job.id) == (JobStep("x" * 200, None, None, "skipped"),)


async def test_fetched_history_has_steps_until_it_is_pruned(stopped):
    now = stopped.clock.now()
    for hours in (3, 2, 1):
        spec = JobSpec("build", BUILD, 100 * hours, steps=STEPS)
        stopped.sim.runs.backdate(stopped.repo, spec, at=now - 3600 * hours)
    rig = await stopped.start(history={"backfill": "1d"})
    await rig.clock.advance(120)
    kind = JobKind(rig.repo.id, "CI", "build")
    runs = await latest_timed_runs(rig.database, kind, 2)
    tests = [run.steps[-1] for run in runs]
    assert [step.completed_at - step.started_at for step in tests] == [35, 135]
    await rig.demand.work.prune(now - 5000, 100)
    assert len(await rig.database.read("SELECT * FROM job_steps")) == 1
