"""How many runners each pool keeps for each target with no job in sight."""

from collections.abc import Iterator
from typing import NamedTuple

from app.model.roster import Target
from app.planner.matching import Offer
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.planner.trust import Router
from app.settings import Settings


class Floor(NamedTuple):
    runners: int
    reason: str


Floors = dict[tuple[str, Target], Floor]


def floors_of(snapshot: Snapshot, settings: Settings, router: Router, timers: Timers) -> Floors:
    floors: Floors = {}
    for name, pool in settings.pools.items():
        if pool.schedule:
            timers.passed((snapshot.now // 60 + 1) * 60)
        if count := pool.min_at(snapshot.now):
            for target in _kept_targets(router.catalog.offers[name], snapshot, router):
                floors[name, target] = Floor(count, f"Pool {name} keeps a minimum of {count}.")
    for warm in snapshot.warm:
        key = (warm.pool, warm.target)
        higher = key not in floors or warm.runners > floors[key].runners
        if higher and warm.pool in settings.pools and may_serve(*key, snapshot, router):
            floors[key] = Floor(warm.runners, warm.reason)
    return floors


def _kept_targets(offer: Offer, snapshot: Snapshot, router: Router) -> Iterator[Target]:
    pool = offer.pool
    for repo in snapshot.roster.repos.values():
        wanted = pool.serves(repo.name) if pool.scope == "org" else repo.name.lower() in pool.repos
        if wanted and not repo.archived and not router.repo_bar(offer, repo):
            yield repo.target(pool.scope)


def may_serve(pool: str, target: Target, snapshot: Snapshot, router: Router) -> bool:
    offer = router.catalog.offers[pool]
    return target.scope == offer.pool.scope and any(
        offer.pool.serves(repo.name) and not router.repo_bar(offer, repo)
        for repo in snapshot.roster.repos_of(target)
    )
