from app.model.host import Platform
from app.model.runner import State
from app.status.wording import describe, next_step
from tests.planner.world import GB, World

GUESTS = {"backend": "vm", "driver": "tart", "image": "macos", "ssh": "mini"}
LARGE = {"cores": 24, "memory_bytes": 192 * GB}


def mac(hosts=None, **pools):
    hosts = {"local": None, "mini": GUESTS, **(hosts or {})}
    world = World(hosts=hosts, pools=pools)
    for name in world.hosts:
        reports(world, name, 2)
    return world


def reports(world, host, places):
    platform = Platform("Linux" if places is None else "macOS", "ARM64")
    world.report(host, LARGE, platform=platform, macos_places=places)


def test_a_third_job_waits_however_large_the_mac_is():
    world = mac()
    third = world.queue(3)
    world.run(30)
    why = world.why(third)
    assert (len(world.running()), why.cause) == (2, "host-limit")
    assert describe(why.reason).endswith("two macOS guests at most, and both places are taken.")
    assert "add a Mac" in next_step(why.reason)
    world.run(120)
    assert len(world.finished) == 3


def test_other_programs_guests_take_places_and_are_named():
    world = mac()
    reports(world, "mini", 1)
    second = world.queue(2)
    world.run(10)
    assert len(world.running()) == 1
    assert "1 of them by another program" in describe(world.why(second).reason)
    assert "tart list" in next_step(world.why(second).reason)


def test_hosts_on_one_mac_share_its_places_but_linux_guests_and_other_macs_do_not():
    world = mac({"second": GUESTS, "linux": GUESTS, "studio": GUESTS | {"ssh": "studio"}})
    reports(world, "linux", None)
    world.runner(State.BUSY, host="second", job_id=0, ago=600)
    world.runner(State.BUSY, host="linux", job_id=0, ago=600)
    world.queue(3, labels=("build", "macOS"))
    assert sorted(launch.host for launch in world.plan().launches) == ["mini", "studio", "studio"]


def test_what_one_host_has_seen_binds_its_neighbour_until_it_falls_silent():
    world = mac({"second": GUESTS})
    reports(world, "second", 0)
    world.queue(3)
    assert not world.plan().launches
    world.silent.add("second")
    assert len(world.plan().launches) == 2


def test_min_keeps_two_guests_and_one_gives_way_to_a_waiting_job():
    warm = {"labels": ["warm"], "repos": ["acme/web"], "min": 3}
    world = mac(warm=warm)
    world.repo()
    world.run(30)
    assert [runner.pool for runner in world.runners.values()] == ["warm", "warm"]
    world.queue()
    counts = []
    world.run(10, each=lambda: counts.append(len(world.runners)))
    assert (len(world.running()), len(world.retired), max(counts)) == (1, 1, 2)


def test_start_estimates_follow_the_places():
    world = mac()
    world.learn("job", 1, 1, lasts=600)
    world.queue(5)
    waits = sorted(each.starts_at - world.now for each in world.estimates().values())
    assert [round(wait / 600) for wait in waits] == [0, 0, 1, 1, 2]
    reports(world, "mini", 0)
    assert {each.starts_at for each in world.estimates().values()} == {None}
