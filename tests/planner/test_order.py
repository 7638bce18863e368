"""Which job goes first, and to which host."""

import pytest

from app.model.runner import State
from tests.planner.world import World

ONE_SLOT = {"local": {"ceiling": 1}}
RELEASES = [{"priority": 10, "branches": ["main", "v*"], "events": ["push"]}]
TWO_MACHINES = {
    "local": {"total_cpus": 16},
    "mini": {"ssh": "ci@mini", "root": "/runners", "trust_jobs": True, "total_cpus": 16},
}


def first(world):
    return world.plan().launches[0].target


def test_a_release_goes_before_older_pull_requests():
    world = World(hosts=ONE_SLOT, priorities=RELEASES)
    world.queue(3, "web", branch="main", event="pull_request", ago=500)
    world.queue(1, "api", branch="v2.0")
    assert first(world) == world.target("api")


def test_a_forks_branch_named_main_is_no_release():
    world = World(hosts=ONE_SLOT, priorities=RELEASES, pools={"build": {"allow_forks": True}})
    world.queue(1, "web", ago=5), world.queue(1, "api", branch="main", fork=True)
    assert first(world) == world.target("web")


def test_the_first_rule_that_matches_counts():
    rules = [{"priority": -5, "repos": ["acme/*", "!acme/api"]}, {"priority": 5, "labels": "build"}]
    world = World(hosts=ONE_SLOT, priorities=rules)
    world.queue(1, "web", ago=5), world.queue(1, "api")
    assert first(world) == world.target("api")


def test_a_priority_lasts_only_until_its_jobs_have_runners():
    world = World(priorities=RELEASES)
    world.queue(1, "web", ago=9), world.queue(1, "web", branch="main", ago=8), world.queue(5, "web")
    world.queue(5, "api", ago=60)
    targets = [launch.target for launch in world.plan().launches]
    assert targets == [world.target(repo) for repo in ("web", "web", "api", "api")]


def test_a_releases_runner_is_kept_from_other_jobs_of_its_repo():
    rules = [{"priority": 10, "labels": ["release"]}]
    pools = {"build": {"labels": ["build", "release"]}}
    world = World(hosts=ONE_SLOT, priorities=rules, pools=pools)
    world.queue(3, ago=60), world.queue(labels=["release"])
    world.run(2)
    assert [job.labels for job in world.running()] == [("release",)]


def test_waiting_raises_priority():
    world = World(hosts=ONE_SLOT, priorities=RELEASES)
    job = world.queue(1, "web", lasts=10)
    world.queue(200, "api", branch="main", lasts=10)
    world.run(660, step=5)
    [done] = [each for each in world.finished if each.id == job.id]
    assert 600 <= done.started_at - done.queued_at <= 630


@pytest.mark.parametrize(
    ("placement", "hosts"),
    [("fill", ["local"] * 3), ("spread", ["mini", "local", "mini"])],
)
def test_placement(placement, hosts):
    world = World(hosts=TWO_MACHINES, pools={"build": {"placement": placement}})
    world.runner(State.BUSY, job_id=0)
    world.queue(3)
    assert [launch.host for launch in world.plan().launches] == hosts


def test_a_host_with_the_repos_caches_is_preferred_while_it_has_room():
    world = World(hosts=TWO_MACHINES)
    world.report("mini", caches=frozenset({f"build/{world.repo('web').id}"}))
    world.queue(5, "web"), world.queue(1, "api")
    placed = [(launch.target, launch.host) for launch in world.plan().launches]
    assert [host for target, host in placed if target == world.target()] == ["mini"] * 4 + ["local"]
    assert (world.target("api"), "local") in placed


def test_hosts_with_one_ssh_destination_share_a_machine():
    engine = {"backend": "docker", "ssh": "ci@mini"}
    world = World(hosts=TWO_MACHINES | {"local": None, "engine": engine})
    world.queue(9)
    assert len(world.plan().launches) == 4


def test_hosts_on_one_machine_take_turns_when_spread():
    hosts = {"engine": {"backend": "docker"}}
    world = World(hosts=hosts, pools={"build": {"placement": "spread"}})
    world.queue(4)
    assert [launch.host for launch in world.plan().launches] == ["local", "engine"] * 2
