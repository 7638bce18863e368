from dataclasses import replace

import pytest

from app.model.job import Status
from app.model.runner import State
from app.planner.estimates import START_UP
from tests.planner.world import World


def one_slot(**config):
    """A job of 100 s has run for 40."""
    world = World(hosts={"local": {"ceiling": 1}, **config.pop("hosts", {})}, **config)
    for repo in ("web", "api"):
        world.learn("job", None, None, lasts=100, repo=repo)
    job = world.queue(status=Status.IN_PROGRESS)
    world.runner(State.BUSY, ago=40, job_id=job.id)
    return world


def foreseen(world, *jobs):
    found = world.estimates()
    return [
        (found[job.id].position, found[job.id].starts_at and found[job.id].starts_at - world.now)
        for job in jobs
    ]


def test_jobs_start_in_the_planners_order_as_others_end():
    world = one_slot()
    first, second = world.queue(ago=30), world.queue(ago=20)
    other = world.queue(repo="api", ago=10)
    assert foreseen(world, first, other, second) == [
        (1, 60 + START_UP),
        (2, 160 + 2 * START_UP),
        (3, 260 + 3 * START_UP),
    ]


@pytest.mark.parametrize("state", [State.REGISTERING, State.STARTING, State.IDLE])
def test_a_runner_is_busy_once_github_says_so_though_its_host_has_yet_to(state):
    world = World(hosts={"local": {"ceiling": 1}})
    world.learn("job", None, None, lasts=100)
    world.queue(status=Status.IN_PROGRESS, runner_name=world.runner(state, ago=3).name)
    assert foreseen(world, world.queue()) == [(1, 100 + START_UP)]


def test_a_priority_moves_a_job_up():
    world = one_slot(priorities=[{"priority": 60, "repos": "acme/api"}])
    world.queue(3, ago=30)
    assert foreseen(world, world.queue(2, "api"))[0][0] == 2


def test_a_light_job_is_foreseen_to_pass_a_heavy_one():
    world = one_slot(hosts={"local": {"ceiling": None, "total_cpus": 8, "total_memory": "8GB"}})
    world.learn("job", 2, 6, lasts=100), world.learn("lint", 0.5, 1, lasts=10, repo="api")
    heavy, light = world.queue(ago=30), world.queue(repo="api", name="lint")
    assert foreseen(world, light, heavy) == [(1, START_UP), (2, 60 + START_UP)]


def test_a_standing_runner_takes_job_after_job():
    world = World(pools={"build": None})
    world.learn("job", None, None, lasts=100)
    world.runner(pool=None, labels=("build",))
    assert foreseen(world, world.queue(3)) == [(3, 200)]


def test_other_machines_have_a_line_of_their_own():
    pools = {"build": {"hosts": ["local"]}, "far": {"labels": ["far"], "hosts": ["far"]}}
    world = one_slot(hosts={"far": {"backend": "kubernetes", "ceiling": 1}}, pools=pools)
    world.queue(3, labels=["far"], ago=30)
    assert foreseen(world, world.queue()) == [(1, 60 + START_UP)]


@pytest.mark.parametrize("doubt", ["no history", "dry run", "drained", "load"])
def test_there_is_a_position_and_no_time_where_a_time_would_be_a_guess(doubt):
    world = one_slot(autoscale="dry-run" if doubt == "dry run" else "live")
    if doubt == "no history":
        world.profiles.clear()
    if doubt == "load":
        world.report(reading={"load": 99.0, "cores": 2})
    world.hosts["local"] = replace(world.hosts["local"], drained=doubt == "drained")
    assert foreseen(world, world.queue(2)) == [(2, None)]


def test_the_end_of_a_very_long_queue_has_only_positions(monkeypatch):
    monkeypatch.setattr("app.planner.estimates.EFFORT", 1000)
    world = one_slot()
    assert foreseen(world, world.queue(500)) == [(500, None)]


def test_a_job_that_nothing_serves_is_in_no_line():
    world = one_slot()
    world.queue(labels=["nowhere"])
    assert not world.estimates()


def test_a_job_of_a_repo_that_is_not_listed_has_a_position_and_no_time():
    world = World(pools={"build": None})
    world.runner(pool=None, labels=("build",))
    job = world.queue()
    world.repos.clear()
    assert foreseen(world, job) == [(1, None)]


def test_a_loaded_host_does_not_hide_when_another_will_have_room():
    world = one_slot(hosts={"far": {"backend": "kubernetes", "ceiling": 1}})
    world.report(reading={"load": 99.0, "cores": 2})
    world.runner(State.BUSY, host="far", ago=90, job_id=world.queue(status=Status.IN_PROGRESS).id)
    assert foreseen(world, world.queue()) == [(1, 18 + START_UP)]
