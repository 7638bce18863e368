"""A schedule's status counts the runners that exist, and names what limits them."""

import pytest

from app.status.schedules import schedules
from tests.planner.world import World

OPEN = {"start": "00:00", "end": "12:00", "min": 2}
LATER = OPEN | {"start": "08:00"}


def status_of(window, host=None, pool=None, **config):
    pool = {"schedule": [window], "repos": ["acme/api", "acme/web"], **(pool or {})}
    world = World(hosts={"local": host or {}}, pools={"build": pool}, **config)
    world.repo("api"), world.repo("web")
    if world.settings.autoscale == "live":
        world.run(5)
    (status,) = schedules(world.snapshot(), world.plan(), world.settings)
    return status


def test_a_schedule_that_is_met_counts_the_runners_of_all_its_repos():
    status = status_of(OPEN)
    assert status.summary.startswith("4 warm until 12:00")
    assert status.warms == "The runners now: 2 of 2 for acme/api, 2 of 2 for acme/web."
    assert (status.runners, status.wanted, status.limited) == (4, 4, False)


@pytest.mark.parametrize(
    ("config", "runners", "limit"),
    [
        ({"host": {"ceiling": 2}}, 2, "no room for another runner: it runs 0 jobs and has 2"),
        ({"host": {"max_runners": 3}}, 3, "hosts.local.max_runners"),
        ({"pool": {"max": 3}}, 3, "pools.build.max"),
        ({"autoscale": "dry-run"}, 0, "`autoscale` is dry-run"),
    ],
)
def test_an_open_window_that_falls_short_names_its_limit(config, runners, limit):
    status = status_of(OPEN, **config)
    assert status.summary.startswith(f"{runners} of 4 warm until 12:00")
    assert status.limited and limit in status.warms


def test_a_window_that_cannot_be_met_says_so_before_it_opens():
    assert not status_of(LATER).limited
    assert status_of(LATER, host={"ceiling": 2}).warms.endswith(
        "The schedule asks for 4 runners, but only 2 fit under `hosts.local.ceiling`."
    )
    assert not status_of(LATER, {"ceiling": 2}, {"lifecycle": "persistent"}).limited


def test_a_pool_whose_repos_do_not_exist_has_no_warm_runner():
    status = status_of(OPEN, pool={"repos": ["acme/gone"]})
    assert status.summary.startswith("0 of 2 warm") and "can serve no repo" in status.warms
