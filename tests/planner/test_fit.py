"""Whether a job fits, as the planner, the pages and the replays all answer it."""

import pytest

from app.capacity.series import TraceJob
from app.model.instance import Activity
from app.model.job import Status
from app.model.runner import State
from app.planner import allocation
from app.status.hosts import condition
from app.status.problems import hosts as host_problems
from app.status.situation import Situation
from app.status.wording import describe, next_step
from tests.capacity.builders import MONDAY, outcome_of, settings_with
from tests.capacity.test_replay import LABELS, adopted
from tests.planner.world import GB, World

POOLS = {
    "build": {"labels": ["build"]},
    "lint": {"labels": ["lint"], "cpus": 0.25, "memory": "500MB"},
}


def machine(cores=2, gigabytes=8, free_percent=80, ceiling=None, hosts=None, **config):
    world = World(hosts={"local": {"ceiling": ceiling}, **(hosts or {})}, **config)
    reading = {"cores": cores, "memory_bytes": gigabytes * GB, "memory_free_percent": free_percent}
    for host in world.hosts:
        world.report(host, reading)
    return world


def running(world, name="job", pool="build", **fields):
    job = world.queue(name=name, labels=[pool], status=Status.IN_PROGRESS, lasts=600)
    return world.runner(State.BUSY, pool, ago=120, job_id=job.id, last_job_at=0, **fields)


def conditions(world):
    snapshot, plan = world.snapshot(), world.plan()
    situation = Situation(world.settings, snapshot, loads=plan.hosts)
    words = [condition(snapshot.hosts[name], host)[0] for name, host in plan.hosts.items()]
    return words, list(host_problems.problems(situation, can_register=True))


def test_a_lint_that_declares_its_size_passes_builds_that_fill_the_cpus():
    world = machine(pools=POOLS)
    world.learn("job", 2, 1)
    running(world), running(world)
    build, lint = world.queue(), world.queue(labels=["lint"])
    assert (world.why(build).cause, world.why(lint).cause) == ("host-limit", "starting")


@pytest.mark.parametrize(
    ("used", "free_percent", "lints"),
    [(0.01, 80, 2), (3.5, 80, 0), (0.01, 7, 1), (0.01, 5, 0)],
    ids=["asleep", "at work", "little is really free", "too little is"],
)
def test_a_lint_borrows_from_jobs_whose_size_is_a_guess(used, free_percent, lints):
    world = machine(free_percent=free_percent, pools=POOLS)
    use = Activity(cpu_s=0, memory_bytes=int(used * GB))
    world.extra["activity"] = {running(world).key: use, running(world).key: use}
    world.queue(), world.queue(5, labels=["lint"])
    assert [launch.pool for launch in world.plan().launches] == ["lint"] * lints


def test_a_job_that_persistent_runners_keep_out_is_told_so_and_given_no_time():
    standing = {"labels": ["steady"], "lifecycle": "persistent", "memory": "1GB", "max": 1}
    world = machine(gigabytes=5, pools={"build": {"memory": "4GB"}, "steady": standing})
    world.learn("job", None, None, lasts=5)
    runner = running(world, pool="steady")
    world.queue(3, labels=["steady"])
    assert "can be saved" not in describe(world.why(world.queue(ago=299)).reason)
    large = world.queue(ago=300)
    reason = world.why(large).reason
    assert "no room can be saved" in describe(reason)
    assert f"runners drain {runner.name}" in next_step(reason)
    assert world.estimates()[large.id].starts_at is None


def test_a_job_over_the_ceiling_and_the_memory_is_told_of_both():
    world = machine(cores=8, ceiling=1)
    world.learn("job", 1, 5)
    running(world)
    reason = world.why(world.queue()).reason
    assert "ceiling of 1" in describe(reason)
    assert "needs about 5GB of memory, and 2GB is free" in describe(reason)
    assert "hosts.local.ceiling and hosts.local.total_memory" in next_step(reason)


def test_a_job_over_its_pools_limit_and_its_hosts_is_told_of_both():
    world = machine(ceiling=1, pools={"build": {"max": 1}})
    running(world)
    assert "pools.build.max and hosts.local.ceiling" in next_step(world.why(world.queue()).reason)


def test_a_new_job_is_told_what_it_is_given_and_what_is_free():
    world = machine()
    running(world), running(world)
    assert describe(world.why(world.queue()).reason) == (
        "Host local has no room for the job: a new job is given 1 CPU and 3.5GB until it has been "
        "measured, and the other runners leave 0 CPUs and 0B free."
    )


def test_the_memory_of_a_known_job_is_not_called_a_new_jobs_share():
    world = machine()
    world.learn("hungry", 0.6, 6)
    running(world), world.queue(name="hungry")
    assert "the job needs about 6GB" in describe(world.why(world.queue()).reason)


def test_a_host_whose_neighbour_fills_their_machine_is_merely_full():
    world = machine(hosts={"engine": {"backend": "docker"}}, pools={"build": {}})
    running(world), running(world)
    assert conditions(world) == (["full", "full"], [])


def test_a_host_is_full_only_when_nothing_that_may_come_fits():
    world = machine(pools={**POOLS, "build": {"cpus": 1, "memory": "3GB"}})
    running(world), running(world)
    assert conditions(world)[0] == ["ready"]
    running(world, pool="lint"), running(world, pool="lint")
    assert conditions(world)[0] == ["full"]


def test_a_plan_stops_trying_far_back_in_a_long_queue_and_says_so(monkeypatch):
    monkeypatch.setattr(allocation, "MOST_REFUSALS", 3)
    world = machine(ceiling=1)
    running(world)
    jobs = [world.queue(repo=f"r{n}", ago=100 - n) for n in range(5)]
    said = [describe(world.why(job).reason) for job in jobs]
    assert ["far back" in sentence for sentence in said] == [False] * 3 + [True] * 2
    assert all("ceiling of 1" in sentence for sentence in said)


def hooked(work, runners, **config):
    host = {"ceiling": None, "total_cpus": 12, "total_memory": "16GB", **config.pop("host", {})}
    admission = {"mode": "enforce", "max_wait": "1h", "max_concurrent": 3}
    fleet = settings_with(host, pools={}, admission=admission, **config)
    repos = dict.fromkeys(job.repo for job in work)
    return outcome_of(work, fleet, kept=[adopted(repo) for repo in repos for _ in range(runners)])


def job(repo, gigabytes, at=0, duration=100):
    return TraceJob(f"acme/{repo}", LABELS, MONDAY + at, duration, "", None, 1, gigabytes * GB)


@pytest.mark.parametrize(("gigabytes", "at_once"), [(10, 1), (8, 2), (1, 3)])
def test_what_if_holds_jobs_for_memory_and_for_max_concurrent(gigabytes, at_once):
    assert hooked([job("app", gigabytes)] * 5, runners=5).peak_running == at_once


def test_what_if_lets_a_held_job_go_first_by_its_priority():
    work = [job("a", 10), job("b", 10, at=1), job("urgent", 10, at=2)]
    outcome = hooked(work, runners=1, priorities=[{"priority": 10, "repos": ["acme/urgent"]}])
    assert [outcome.repos[f"acme/{repo}"].wait_mean_s for repo in ("urgent", "b")] == [98, 199]


@pytest.mark.parametrize(("limit", "wait"), [("1m", 130), ("5m", 0)])
def test_what_if_stops_small_jobs_from_passing_after_the_overtake_limit(limit, wait):
    work = [job("a", 10), job("b", 16, at=1), job("small", 1, at=70, duration=5)]
    outcome = hooked(work, runners=1, host={"overtake_limit": limit})
    assert outcome.repos["acme/small"].wait_mean_s == wait
