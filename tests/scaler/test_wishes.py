"""What the planner wants of runners that exist, where waiting on GitHub would never end."""

from dataclasses import replace

import pytest

from app.model.directory import Certainty
from app.model.runner import State
from app.status.wording import explain
from tests.planner.world import DAY, World


@pytest.mark.parametrize(("lifecycle", "timeout"), [("ephemeral", 120), ("persistent", 3 * DAY)])
def test_an_unreadable_repo_keeps_its_organizations_idle_runners_only_so_long(lifecycle, timeout):
    world = World(pools={"build": {"scope": "org", "lifecycle": lifecycle}})
    world.repo("web"), world.repo("api")
    world.certainty["api"] = Certainty.UNKNOWN
    world.runner(ago=timeout + 2), world.runner(ago=timeout + 1)
    assert not world.plan().retirements
    world.now += 600
    assert world.plan().retirements


def test_an_outage_costs_no_persistent_runner_its_workspace():
    world = World(pools={"build": {"lifecycle": "persistent"}})
    world.runner(ago=9 * DAY), world.runner(ago=8 * DAY)
    world.certainty["web"] = Certainty.UNKNOWN
    assert not world.plan().retirements


def idle_beside_a_job(world, runner, seconds):
    job = next(iter(world.jobs.values()))
    world.runners[runner.name] = replace(runner, state=State.IDLE, state_since=world.now)
    for _ in range(0, seconds, 5):
        world.now += 5
        world.state = world.plan().state
    return world.why(job)


@pytest.mark.parametrize(("stalls", "patience"), [(0, 90), (2, 360), (9, 2880)])
def test_a_runner_that_gets_no_jobs_is_restarted_less_often_each_time(stalls, patience):
    world = World(pools={"build": {"lifecycle": "persistent", "max": 1}})
    world.queue()
    runner = world.runner(stalls=stalls)
    idle_beside_a_job(world, runner, patience - 5)
    assert not world.plan().restarts
    world.now += 5
    assert [each.name for each in world.plan().restarts] == [runner.name]


def test_an_adopted_runner_that_gets_no_jobs_is_named_with_the_way_to_restart_it():
    world = World(pools=None)
    world.queue()
    runner = world.runner(pool=None, labels=("build",), folder="/srv/one")
    why = idle_beside_a_job(world, runner, 100)
    assert (why.cause, world.plan().restarts) == ("github-holding", [])
    assert all(words in explain(why.reason) for words in (runner.name, "svc.sh", "/srv/one"))


@pytest.mark.parametrize(("state", "job_ended_at", "launches"), [
    (State.IDLE, None, 1), (State.BUSY, 1.0, 1), (State.BUSY, None, 0),
])  # fmt: skip
def test_runners_of_a_local_engine_that_is_down_count_only_while_a_job_runs(
    state, job_ended_at, launches
):
    hosts = {"local": {"ceiling": 1, "total_cpus": 1}, "engine": {"backend": "docker"}}
    world = World(hosts=hosts, pools={"build": {"cpus": 1}})
    world.runner(state, host="engine", job_id=7, job_ended_at=job_ended_at)
    world.hosts["engine"] = replace(world.hosts["engine"], problem="It does not answer.")
    world.queue()
    assert [launch.host for launch in world.plan().launches] == ["local"] * launches
