import gc
from dataclasses import replace

import pytest

from app.model.directory import Certainty, RunnerGroup
from app.model.reason import because
from app.model.runner import State
from app.model.spec import Renewal
from app.planner.snapshot import Warm
from app.status.wording import describe
from tests.planner.world import HOUR, World

TWO_SLOTS = {"local": {"ceiling": 2}}


def test_a_second_repos_one_job_gets_the_next_slot():
    world = World(hosts=TWO_SLOTS)
    world.queue(20, "web")
    world.run(10)
    world.queue(1, "api")
    world.run(60)
    assert world.launched[2].target == world.target("api")


def test_equals_take_turns():
    world = World(hosts={"local": {"ceiling": 1}})
    for repo in "abc":
        world.queue(3, repo, lasts=5)
    world.run(80)
    assert [runner.target for runner in world.launched] == [world.target(r) for r in "abc" * 3]


@pytest.mark.parametrize(("limit", "launches"), [({"max": 3}, 3), ({"max_per_repo": 1}, 2)])
def test_pool_limits_hold_and_leave_a_deficit(limit, launches):
    world = World(pools={"build": limit})
    world.queue(5, "web")
    job = world.queue(5, "api")
    result = world.plan()
    assert len(result.launches) == launches
    assert sum(deficit.runners for deficit in result.deficits) == 10 - launches
    assert result.waits[job.id].cause == "pool-limit"


def test_min_is_kept_busy_or_not_and_refilled():
    world = World(pools={"build": {"repos": ["acme/web", "acme/a*"], "min": 2}})
    world.repo("web"), world.repo("api")
    world.run(HOUR, step=60)
    assert [runner.target for runner in world.launched] == [world.target("web")] * 2
    world.queue(lasts=30)
    world.run(10)
    assert len(world.runners) == 2
    world.run(60)
    assert (len(world.runners), len(world.launched)) == (2, 3)


def test_a_warm_runner_gives_way_to_waiting_work_and_comes_back():
    world = World(hosts=TWO_SLOTS, pools={"build": {"repos": ["acme/web", "acme/a*"], "min": 2}})
    world.repo("web")
    world.run(3)
    job = world.queue(repo="api")
    world.run(5)
    assert not world.retired
    world.run(20)
    assert len(world.retired) == 1
    assert [running.id for running in world.running()] == [job.id]
    world.run(90)
    assert [runner.target for runner in world.runners.values()] == [world.target("web")] * 2


def test_no_runner_gives_way_to_work_that_the_gate_would_still_refuse():
    world = World(hosts={"local": {"ceiling": 1}})
    world.runner(ago=60)
    world.report(reading={"free_disk": 0})
    world.queue(repo="api")
    assert not world.plan().retirements


def test_a_slot_that_is_being_freed_is_not_freed_twice():
    world = World(hosts=TWO_SLOTS)
    world.runner(State.RETIRING)
    world.runner(ago=60)
    world.queue(repo="api")
    assert not world.plan().retirements


@pytest.mark.parametrize("certainty", Certainty)
def test_an_idle_runner_goes_only_when_its_queue_is_known_to_be_empty(certainty):
    world = World()
    world.runner(ago=119)
    world.certainty["web"] = certainty
    assert not world.plan().retirements
    world.now += 1
    assert bool(world.plan().retirements) == (certainty is Certainty.COMPLETE)


@pytest.mark.parametrize(("job_ended_at", "launches"), [(None, 0), (1.0, 1)])
def test_runners_that_ended_with_their_host_do_not_use_up_their_pool(job_ended_at, launches):
    far = {"backend": "kubernetes", "ceiling": 2}
    world = World(hosts={"far": far}, pools={"build": {"max": 1}})
    world.runner(State.BUSY, host="far", job_id=7, job_ended_at=job_ended_at)
    world.hosts["far"] = replace(world.hosts["far"], problem="It does not answer.")
    world.queue()
    assert len(world.plan().launches) == launches


def test_an_outdated_runner_is_no_supply():
    world = World()
    world.runner(outdated=Renewal.REPLACE)
    world.queue()
    assert len(world.plan().launches) == 1


@pytest.mark.parametrize(("ceiling", "lasts"), [(8, 10), (8, 200), (30, 3)])
def test_jobs_held_by_max_parallel_all_run_on_two_runners(ceiling, lasts):
    world = World(hosts={"local": {"ceiling": ceiling}})
    world.max_parallel = 1
    last = world.queue(51, lasts=lasts)
    world.run(93)
    assert world.why(last).cause == "github-holding"
    counts = []
    world.run(51 * (lasts + 2), each=lambda: counts.append(len(world.runners)))
    assert len(world.finished) == 51
    assert max(counts) == 2


def test_a_group_that_is_restricted_to_workflows_is_named_as_the_cause():
    world = World(pools={"build": {"scope": "org"}})
    world.group = RunnerGroup(2, "Deploy", False, workflows=("acme/web/deploy.yml@main",))
    world.max_parallel = 0
    job = world.queue()
    world.run(100)
    assert "Deploy is restricted to selected workflows (acme/web/" in describe(
        world.why(job).reason
    )


def test_held_jobs_displace_nobody_and_still_finish_on_a_full_host():
    world = World(hosts=TWO_SLOTS)
    world.max_parallel = 0
    world.queue(3, lasts=20)
    world.run(100)
    world.max_parallel = None
    world.runners.clear()
    world.queue(200, "api", lasts=20)
    world.run(200)
    assert {job.repo_id for job in world.finished} == {world.repo("api").id}
    world.run(400)
    assert sum(job.repo_id == world.repo("web").id for job in world.finished) == 3


def test_a_schedule_raises_min_in_its_own_time_zone():
    window = {"days": ["Mon"], "start": "22:00", "end": "02:00", "min": 2, "timezone": "Asia/Tokyo"}
    world = World(pools={"build": {"repos": ["acme/web"], "schedule": [window]}})
    world.repo()
    counts = []
    world.run(48 * HOUR, step=HOUR, each=lambda: counts.append(len(world.runners)))
    assert [hour for hour, count in enumerate(counts) if count] == [13, 14, 15, 16]


def test_a_forecast_raises_min_with_its_own_reason():
    world = World()
    world.extra["warm"] = [
        Warm("build", world.target(), 1, because("error", error="A burst is due at 02:00."))
    ]
    assert [describe(launch.reason) for launch in world.plan().launches] == [
        "A burst is due at 02:00."
    ]


def test_min_looks_only_at_the_repos_that_it_names():
    class Unwalkable(dict):
        def values(self):
            raise AssertionError("the plan walked every repo")

    world = World(pools={"build": {"repos": ["acme/web", "acme/*"], "min": 1}})
    world.repo("web"), world.repo("api")
    directory = world.extra["directory"] = world.snapshot().directory
    world.plan()
    object.__setattr__(directory, "repos", Unwalkable(directory.repos))
    assert [launch.target for launch in world.plan().launches] == [world.target("web")]


def test_a_plan_is_freed_without_the_garbage_collector():
    """The daemon seldom collects, and each plan holds on to a copy of the queue."""
    world = World(hosts=TWO_SLOTS)
    world.learn("test", 1, 1)
    world.queue(5, name="test")
    world.runner(State.BUSY)
    world.plan()
    gc.collect()
    world.plan()
    assert gc.collect() == 0
