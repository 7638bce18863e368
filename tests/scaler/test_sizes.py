"""The size that a host is told for each runner's job."""

from dataclasses import replace
from itertools import pairwise

from app.model.host import HostState
from app.model.job import Status
from app.model.runner import State
from app.model.size import JobSize, SizeSource
from app.planner import plan
from app.scaler.sizes import RunnerSizes
from tests.planner.world import GB, World
from tests.support.pretend import PretendBackend
from tests.support.waiting import eventually


def sizes_in(world, sizes, earlier=None):
    snapshot = world.snapshot()
    sizer = plan(snapshot, world.settings).sizer
    return sizes.by_host(snapshot.runners, sizer, earlier or snapshot)["local"]


def test_a_runner_has_the_largest_size_that_it_could_get_until_its_job_is_known():
    world, sizes = World(), RunnerSizes()
    world.learn("lint", 0.5, 1)
    world.learn("build", 4, 12)
    lint, _ = world.queue(name="lint"), world.queue(name="build")
    first, second = world.runner(), world.runner()
    assert {size.memory_bytes for size in sizes_in(world, sizes).values()} == {12 * GB}

    world.jobs[lint.id] = replace(lint, status=Status.IN_PROGRESS, runner_name=first.name)
    assert sizes_in(world, sizes) == {
        first.name: JobSize(0.5, GB, SizeSource.LEARNED),
        second.name: JobSize(4, 12 * GB, SizeSource.LEARNED),
    }


def test_a_job_that_outgrows_its_size_does_not_raise_its_own():
    world, sizes = World(), RunnerSizes()
    world.learn("build", 1, 1)
    job = world.queue(name="build", status=Status.IN_PROGRESS)
    earlier = replace(world.snapshot(), profiles=dict(world.profiles))
    runner = world.runner(State.BUSY, job_id=job.id)
    world.learn("build", 1, 2)  # The pass that learns whose job it is has also measured it.
    assert sizes_in(world, sizes, earlier)[runner.name].memory_bytes == GB
    world.learn("build", 1, 3)
    assert sizes_in(world, sizes)[runner.name].memory_bytes == GB

    following = world.queue(name="build", status=Status.IN_PROGRESS)
    world.runners[runner.name] = replace(runner, job_id=following.id)
    assert sizes_in(world, sizes)[runner.name].memory_bytes == 3 * GB


def test_no_size_is_given_before_the_host_has_said_what_it_has():
    world = World()
    world.runner(State.BUSY, job_id=world.queue(status=Status.IN_PROGRESS).id)
    snapshot = replace(world.snapshot(), hosts={"local": HostState()})
    sizer = plan(snapshot, world.settings).sizer
    assert not RunnerSizes().by_host(snapshot.runners, sizer, snapshot)


async def test_a_host_is_told_the_size_at_launch_and_only_when_it_changes(hurried, monkeypatch):
    PretendBackend.install(hurried.sim, monkeypatch)
    launched, told, start = [], [], PretendBackend.start

    async def noting_start(backend, spec):
        launched.append(spec)
        await start(backend, spec)

    async def noting_resize(_, sizes):
        told.append(sizes)

    monkeypatch.setattr(PretendBackend, "start", noting_start)
    monkeypatch.setattr(PretendBackend, "resize", noting_resize)
    async with hurried.running(pools={"build": {"cpus": 2, "memory": "3GB"}}) as sim:
        job = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: job.conclusion)
        await eventually(lambda: told and not told[-1])
    size = JobSize(2, 3 * GB, SizeSource.POOL)
    assert launched[0].size == size
    assert told[0] == {launched[0].name: size}
    assert all(before != after for before, after in pairwise(told))
