from dataclasses import replace

import pytest

from app.model.host import Pressure
from app.model.reason import because
from app.model.runner import State
from app.planner.by_hand import launch_by_hand
from app.planner.snapshot import Backoff
from app.status.wording import describe, next_step
from tests.planner.world import GB, World

CLUSTER = {"backend": "kubernetes", "ceiling": 10}


def busy_world(**config):
    world = World(**config)
    world.runner(State.BUSY, ago=600, job_id=0, last_job_at=0)
    return world


@pytest.mark.parametrize(
    ("reading", "words"),
    [
        ({"load": 60.0, "cores": 12}, "load 60.0 on 12 cores is 5.0 per core, above 4"),
        ({"free_disk": 73 * 10**6}, "73MB of disk free, below 10GB"),
        ({"pressure": Pressure.WARNING, "memory_free_percent": 9}, "warning, with 9% free"),
        ({"swapins_per_s": 450.0}, "swaps in 450 pages a second, above 20"),
    ],
)
def test_each_reading_refuses_on_its_own_with_its_numbers(reading, words):
    world = busy_world()
    world.report(reading=reading)
    why = world.why(world.queue())
    assert why.cause == "host-limit"
    assert words in describe(why.reason)


def test_every_reason_is_given_at_once():
    world = busy_world(hosts={"local": {"ceiling": 1, "max_runners": 1}})
    world.report(reading={"load": 99.0, "cores": 2, "free_disk": 0, "swapins_per_s": 99.0})
    refusals = world.plan().hosts["local"].shortages
    assert len(refusals) == 5
    assert all(
        describe(refusal) in describe(world.why(world.queue()).reason) for refusal in refusals
    )


def test_swap_in_use_and_missing_readings_refuse_nothing():
    world = busy_world()
    world.report(reading={"swap_used": 900 * GB})
    assert world.why(world.queue()).cause == "starting"


def test_load_never_blocks_a_host_without_a_job_but_the_disk_does():
    world = World()
    world.queue(4)
    world.report(reading={"load": 700.0, "cores": 12})
    assert len(world.plan().launches) == 1
    world.report(reading={"free_disk": GB})
    assert not world.plan().launches


def test_launches_are_charged_before_the_load_shows_them():
    world = busy_world(hosts={"local": {"ceiling": 30}})
    world.report(reading={"load": 20.0, "cores": 12})
    job = world.queue(33)
    assert len(world.act().launches) == 2
    assert "expected from recent starts" in describe(world.why(job).reason)


def test_launches_are_charged_against_the_disk():
    world = World()
    world.report(reading={"free_disk": 11 * GB}, runner_size=GB * 6 // 10)
    world.queue(4)
    assert len(world.plan().launches) == 2


def test_other_runners_jobs_count_towards_the_ceiling():
    world = World()
    world.report(foreign_jobs=2)
    world.runner(State.BUSY, None)
    world.queue(4)
    assert len(world.plan().launches) == 1


def test_a_ceiling_limits_its_own_host_and_the_machine_is_shared():
    world = World(hosts={"local": {"ceiling": 2}, "engine": {"backend": "docker", "ceiling": 8}})
    world.queue(12)
    assert [launch.host for launch in world.plan().launches] == ["local"] * 2 + ["engine"] * 6


@pytest.mark.parametrize(("each", "runners"), [(None, 4), (2, 2), (5, 0)])
def test_a_host_runs_as_many_jobs_as_its_gpus_allow(each, runners):
    host = {"backend": "docker", "gpus": [0, 1, 2, 3], "total_cpus": 8}
    world = World(hosts={"local": None, "gpu": host}, pools={"build": {"gpus": each}})
    job = world.queue(6)
    assert len(world.plan().launches) == runners
    assert world.why(job).cause == "host-limit"


def test_adopted_runners_do_not_use_up_max_runners():
    world = World(hosts={"local": {"max_runners": 2}})
    for _ in range(5):
        world.runner(pool=None, labels=("other",))
    world.queue(3)
    assert len(world.plan().launches) == 2


def test_a_pool_fills_its_first_host_and_spills_to_the_next():
    world = World(hosts={"cluster": CLUSTER})
    world.queue(6)
    assert [launch.host for launch in world.plan().launches] == ["local"] * 4 + ["cluster"] * 2


@pytest.mark.parametrize("trouble", ["drained", "silent", "unreachable"])
def test_a_host_that_is_down_is_skipped_and_named(trouble):
    world = World(
        hosts={"cluster": CLUSTER | {"ceiling": 1}},
        pools={"solo": {"hosts": ["local"], "labels": ["solo"]}},
    )
    changes = {"drained": {"drained": True}, "unreachable": {"problem": "No answer."}, "silent": {}}
    world.hosts["local"] = replace(world.hosts["local"], **changes[trouble])
    world.silent = {"local"} if trouble == "silent" else set()
    world.queue()
    assert world.why(world.queue(labels=["solo"])).cause == "host-down"
    assert [launch.host for launch in world.plan().launches] == ["cluster"]


def test_the_clusters_own_words_are_the_cause():
    world = World(hosts={"local": None, "cluster": CLUSTER})
    world.runner(State.STARTING, host="cluster")
    world.report("cluster", blocked="0/3 nodes are available: 3 Insufficient cpu.")
    jobs = [world.queue(), world.queue()]
    assert all("3 Insufficient cpu" in describe(world.why(job).reason) for job in jobs)
    assert not world.plan().launches


def test_after_a_back_off_one_launch_tries_the_way():
    world = World()
    world.extra["backoffs"] = {
        ("build", "local"): Backoff(3, world.now, world.now + 8, because("error", error="No ICU."))
    }
    why = world.why(world.queue(4))
    assert why.cause == "launch-failing"
    assert "No ICU." in describe(why.reason)
    assert world.plan().review_at == world.now + 8
    world.now += 8
    assert len(world.act().launches) == 1
    assert not world.plan().launches


def test_force_overrides_the_gate_but_not_trust():
    world = busy_world(hosts={"local": {"ceiling": 1}})

    def add(force):
        return launch_by_hand(
            "build", world.target(), None, force, world.snapshot(), world.settings
        )

    assert "--force" in next_step(add(False).reason)
    assert "at the ceiling of 1" in describe(add(True).reason)
    world.repo(private=False)
    assert add(True).cause == "refused"


def test_an_untried_host_gets_a_few_runners_first_and_loses_no_work_to_the_next():
    world = World(hosts={"local": {"ceiling": 20}, "cluster": CLUSTER})
    world.hosts["local"] = replace(world.hosts["local"], untried=True)
    job = world.queue(20)
    assert [launch.host for launch in world.act().launches] == ["local"] * 8
    assert world.why(job).cause == "starting"
    world.hosts["local"] = replace(world.hosts["local"], untried=False)
    assert [launch.host for launch in world.act().launches] == ["local"] * 12


def test_a_host_that_cannot_start_runners_is_not_called_full():
    world = World()
    world.report(blocked="The runner cannot start on this machine.")
    assert "can start no runner now" in describe(world.why(world.queue()).reason)
