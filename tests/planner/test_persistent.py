from dataclasses import replace

import pytest

from app.model.directory import Certainty
from app.model.job import Status
from app.model.runner import State, Wanted
from app.planner.snapshot import PlannerState
from app.status.wording import describe, next_step
from tests.planner.world import DAY, HOUR, ORG, World

PERSISTENT = {"lifecycle": "persistent"}


def fleet(**pool):
    return World(pools={"build": PERSISTENT | pool})


def ready_to_grow(ago=600, **pool):
    world = fleet(**pool)
    world.runner(State.BUSY, ago=DAY)
    return world, world.queue(ago=ago)


def test_a_repo_grows_when_every_condition_holds():
    world, _ = ready_to_grow()
    assert len(world.plan().launches) == 1


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("min_queued", "pacing"),
        ("cooldown", "pacing"),
        ("sweep", "pacing"),
        ("max_per_repo", "pool-limit"),
        ("sizing", "pool-limit"),
        ("headroom", "host-limit"),
        ("live queue", "starting"),
    ],
)
def test_each_condition_blocks_growth_on_its_own(condition, cause):
    limit = 1 if condition == "max_per_repo" else 4
    world, job = ready_to_grow(599 if condition == "min_queued" else 600, max_per_repo=limit)
    match condition:
        case "cooldown":
            world.state = PlannerState(grown_at={("build", world.target()): world.now - 1799})
        case "sweep":
            world.state = PlannerState(swept_at=world.now - 59)
        case "sizing":
            world.extra["wants"] = {("build", job.repo_id): 1}
        case "headroom":
            world.report(reading={"load": 60.0, "cores": 12})
        case "live queue":
            world.runner()
    assert (world.why(job).cause, world.plan().launches) == (cause, [])


def test_history_alone_adds_no_runner():
    world = fleet(provision_unserved=True)
    world.runner()
    world.extra["wants"] = {("build", world.repo(name).id): 4 for name in ("web", "api")}
    assert not world.plan().launches


def test_a_burst_uses_the_shorter_wait_and_cooldown():
    world, _ = ready_to_grow(120, pacing="burst")
    assert not world.plan().launches
    world.queue(8, ago=120)
    world.max_parallel = None
    assert len(world.act().launches) == 1
    world.now += 299
    assert not world.plan().launches
    world.now += 1
    assert len(world.plan().launches) == 1


def test_one_action_a_sweep_and_the_rest_is_the_deficit():
    world = fleet()
    for repo in ("web", "api"):
        world.runner(State.BUSY, repo=repo)
        world.queue(2, repo, ago=600)
    result = world.act()
    assert (len(result.launches), sum(d.runners for d in result.deficits)) == (1, 3)
    assert world.plan().review_at == world.now + 60
    world.now += 60
    assert [launch.target for launch in world.plan().launches] == [world.target("api")]


def test_sizing_is_per_pool():
    world = World(pools={"build": PERSISTENT, "ui": PERSISTENT | {"labels": ["ui-web"]}})
    world.runner()
    world.queue(2, labels=["ui-web"], ago=600)
    [launch] = world.plan().launches
    assert launch.pool == "ui"
    assert "ui-web" in launch.labels


def ready_to_shrink():
    world = fleet()
    world.runner(ago=30 * DAY)
    return world, world.runner(ago=9 * DAY, last_job_at=world.now - 3 * DAY)


def test_an_unused_duplicate_goes_and_the_first_runner_stays():
    world, duplicate = ready_to_shrink()
    world.run(30 * DAY, step=HOUR)
    assert world.retired == [duplicate]


@pytest.mark.parametrize(
    "condition",
    ["young", "used", "busy", "work", "unknown", "unwatched", "first offline", "growth", "sweep"],
)
def test_each_condition_blocks_shrinking_on_its_own(condition):
    world, duplicate = ready_to_shrink()
    changes = {
        "young": {"created_at": world.now - 2 * DAY, "last_job_at": None},
        "used": {"last_job_at": world.now - 3 * DAY + 1},
        "busy": {"state": State.BUSY},
    }
    world.runners[duplicate.name] = replace(duplicate, **changes.get(condition, {}))
    match condition:
        case "work":
            world.queue(labels=["ubuntu-latest"], status=Status.IN_PROGRESS)
        case "unknown":
            world.certainty["web"] = Certainty.UNKNOWN
        case "unwatched":
            world.extra["coverage"] = {}
        case "first offline":
            first = next(iter(world.runners.values()))
            world.runners[first.name] = replace(first, state=State.OFFLINE)
        case "growth":
            world.runner(State.BUSY, repo="api")
            world.queue(repo="api", ago=600)
        case "sweep":
            world.state = PlannerState(swept_at=world.now - 59)
    assert not world.plan().retirements


def test_a_duplicate_that_works_every_weekday_survives_the_weekend():
    world = fleet()
    world.runner(ago=30 * DAY), world.runner(ago=20 * DAY, last_job_at=world.now)
    for day in range(21):
        world.run((17 if day % 7 == 4 else 9) * HOUR, step=HOUR / 2)
        if day % 7 < 5:
            world.queue(2)
        world.run((7 if day % 7 == 4 else 15) * HOUR, step=HOUR / 2)
    assert (len(world.finished), world.retired) == (30, [])


def test_a_trimmed_repo_gets_a_first_runner_only_if_the_pool_says_so():
    world = fleet()
    assert world.why(world.queue(ago=600)).cause == "unserved"


def test_neither_an_ephemeral_runner_nor_a_leaving_one_is_a_repos_first():
    world = World(pools={"build": PERSISTENT, "lint": {"labels": ["lint"]}})
    world.runner(State.BUSY, "lint")
    world.runner(State.BUSY, wanted=Wanted.REMOVED)
    assert "is being removed" in describe(world.why(world.queue(ago=600)).reason)
    assert world.plan().launches == []


def test_a_runner_without_a_registration_is_kept_but_holds_no_place():
    world = fleet(provision_unserved=True, max=1, max_per_repo=1)
    world.runner(State.UNREGISTERED, ago=99 * DAY)
    world.queue(ago=600)
    assert (len(world.plan().launches), world.plan().retirements) == (1, [])


def test_a_runner_on_a_drained_host_is_not_called_broken():
    world = fleet()
    world.runner(State.OFFLINE)
    world.hosts["local"] = replace(world.hosts["local"], drained=True)
    assert "hosts resume local" in next_step(world.why(world.queue(ago=600)).reason)


def test_a_first_runner_waives_headroom_but_needs_room_for_itself():
    world = fleet(provision_unserved=True)
    job = world.queue(ago=600)
    world.report(
        reading={"load": 99.0, "cores": 2, "free_disk": 10**9}, foreign_jobs=9, runner_size=10**8
    )
    assert world.why(job).cause == "starting"
    world.report(reading={"free_disk": 10**7}, runner_size=10**8)
    assert world.why(job).cause == "host-limit"


@pytest.mark.parametrize(
    "job", [{"labels": ["ubuntu-latest"]}, {"labels": []}, {"ago": 10}, {"fork": True}]
)
def test_no_first_runner_for_a_job_that_is_not_ours_or_has_not_waited(job):
    world = fleet(provision_unserved=True)
    world.queue(**{"ago": 600} | job)
    assert not world.plan().launches


def test_no_first_runner_on_a_drained_or_silent_host():
    world = fleet(provision_unserved=True)
    job = world.queue(ago=600)
    world.silent = {"local"}
    assert world.why(job).cause == "host-down"


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (State.IDLE, "starting"),
        (State.BUSY, "pool-limit"),
        (State.OFFLINE, "runner-down"),
        (State.UNREGISTERED, "runner-down"),
    ],
)
def test_an_adopted_runner_explains_waits_with_no_pool_at_all(state, cause):
    world = World(pools={"build": None})
    world.runner(state, None, labels=("self-hosted", "build"), ago=99 * DAY, folder="/ci/web")
    assert world.why(world.queue()).cause == cause
    assert (world.plan().queued, world.plan().retirements) == (1, [])


def test_adopted_runners_count_towards_a_persistent_pools_limit():
    world = fleet(max_per_repo=1)
    world.runner(State.BUSY, None, labels=("self-hosted", "build"))
    assert world.why(world.queue(ago=600)).cause == "pool-limit"


def test_an_organizations_runner_that_gets_no_job_does_not_keep_a_pool_from_it():
    world = World()
    world.max_parallel = 0  # as when its group does not admit the repo
    world.runner(pool=None, labels=("build",), target=ORG)
    world.queue()
    world.run(120, step=10)
    assert [runner.target for runner in world.launched] == [world.target()]


@pytest.mark.parametrize(("host", "setting"), [("local", "pools.old"), ("gone", "hosts.gone")])
def test_a_runner_with_no_place_names_the_setting_that_left(host, setting):
    world = World(pools={"build": {"lifecycle": "persistent"}})
    runner = world.runner(State.OFFLINE, paused=True)
    pool = "old" if host == "local" else "build"
    world.runners[runner.name] = replace(runner, host=host, pool=pool)
    assert f"Restore {setting}," in next_step(world.why(world.queue()).reason)
