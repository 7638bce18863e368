"""Finds the runner group of each organization pool in each installation."""

from collections.abc import Mapping

from app.model.directory import RunnerGroup
from app.model.reason import Reason
from app.planner.routing.trust import group_of
from app.settings import Settings


def groups_by_pool(
    listed: Mapping[int, list[RunnerGroup] | Reason], settings: Settings
) -> dict[tuple[str, int], RunnerGroup | Reason]:
    """Map each pool and installation to its runner group, or to the reason why it has none.

    An installation has no entries until its groups have been read.
    """
    return {
        (name, id): group_of(name, pool, groups) if isinstance(groups, list) else groups
        for name, pool in settings.pools.items()
        for id, groups in listed.items()
        if pool.scope == "org"
    }
