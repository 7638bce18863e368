"""Pools that share only some labels still take each other's jobs."""

import pytest

from app.planner.routing.matching import Catalog
from app.status.doctor import overlaps
from tests.planner.world import World


def found_in(world):
    repos, snapshot = [world.repo()], world.snapshot()
    catalog = Catalog(world.settings, snapshot.hosts)
    return [each.summary for each in overlaps.examine(catalog, repos, snapshot)]


def test_all_the_pools_that_share_the_default_labels_are_named_once():
    world = World(pools={"gpu": {"labels": ["gpu"]}, "big": {"labels": ["big"]}})
    shared = "A job that asks only for `self-hosted` fits pools big, build and gpu."
    assert found_in(world) == [shared]
    world.learn("old", 1, 1, labels=("self-hosted", "Linux"))
    asked = "Jobs of acme/web ask for `self-hosted, Linux`, and pool build is tried first."
    assert found_in(world) == [f"{shared} {asked}"]


def test_a_shared_label_of_their_own_is_named():
    pools = {"build": {"labels": ["ci", "small"]}, "big": {"labels": ["CI", "big"]}}
    assert found_in(World(pools=pools)) == [
        "A job that asks only for `ci` fits pools big and build."
    ]


@pytest.mark.parametrize("apart", [{"default_labels": False}, {"repos": ["acme/other"]}])
def test_pools_without_a_label_or_a_repo_in_common_are_not_named(apart):
    assert found_in(World(pools={"gpu": {"labels": ["gpu"], **apart}})) == []


@pytest.mark.parametrize(("own", "count"), [("mac", 1), ("build", 0)])
def test_a_pool_beside_adopted_runners_is_named_unless_it_has_their_labels(own, count):
    world = World()
    world.runner(pool=None, labels=("self-hosted", own))
    shared = "A job that asks only for `self-hosted` fits adopted runners and pool build."
    assert found_in(world) == [shared] * count
