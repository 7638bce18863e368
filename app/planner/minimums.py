"""Works out how many runners each pool keeps for each target, even when no job is queued."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from app.model.directory import Target
from app.model.reason import Reason, because
from app.planner.limits.growth import Commitments, Growth
from app.planner.limits.pools import runners_for
from app.planner.result import Deficit, Launch, Wait
from app.planner.routing.matching import Catalog, PoolCandidate
from app.planner.routing.trust import Router
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Settings


class Minimum(NamedTuple):
    runners: int
    reason: Reason


Minimums = dict[tuple[str, Target], Minimum]


def minimums_of(snapshot: Snapshot, settings: Settings, router: Router, timers: Timers) -> Minimums:
    minimums: Minimums = {}
    for name, pool in settings.pools.items():
        for window in pool.schedule:
            timers.passed(window.next_edge(snapshot.now))
        if count := pool.min_at(snapshot.now):
            for target in _kept_targets(router.catalog.candidates[name], snapshot, router):
                minimums[name, target] = Minimum(
                    count, because("pool-minimum", pool=name, runners=count)
                )
    for warm in snapshot.warm:
        key = (warm.pool, warm.target)
        higher = key not in minimums or warm.runners > minimums[key].runners
        if higher and warm.pool in settings.pools and may_serve(*key, snapshot, router):
            minimums[key] = Minimum(warm.runners, warm.reason)
    return minimums


def keep_warm(
    minimums: Minimums, catalog: Catalog, growth: Growth, so_far: Commitments
) -> tuple[list[Launch], list[Deficit], Commitments]:
    """Launch runners in the remaining room until each minimum is met, taking turns among them."""
    short, launches, deficits = deque(minimums), [], []
    while short:
        pool, target = key = short.popleft()
        candidate, minimum = catalog.candidates[pool], minimums[key]
        missing = minimum.runners - runners_for(candidate, target, so_far.usage)
        if missing <= 0:
            continue
        delay = so_far.pacer.sweep_delay(candidate, candidate.pool.cooldown)
        found = growth.place(candidate, target, so_far, delay)
        if isinstance(found, Wait):
            deficits.append(Deficit(pool, (target,), missing, found))
        else:
            launches.append(Launch(pool, found.host, target, found.labels, minimum.reason))
            so_far = so_far.with_runner(candidate, found)
            short.append(key)
    return launches, deficits, so_far


def _kept_targets(candidate: PoolCandidate, snapshot: Snapshot, router: Router) -> Iterator[Target]:
    pool, directory = candidate.pool, snapshot.directory
    if pool.scope == "repo":
        named = (directory.by_name.get(name) for name in pool.named_repos)
        targets = [repo.target("repo") for repo in named if repo]
    else:
        targets = [Target("org", id) for id in directory.installations]
    return (target for target in targets if may_serve(candidate.name, target, snapshot, router))


def may_serve(pool: str, target: Target, snapshot: Snapshot, router: Router) -> bool:
    candidate = router.catalog.candidates[pool]
    return target.scope == candidate.pool.scope and any(
        candidate.pool.serves(repo.name)
        and not repo.archived
        and not router.repo_blocker(candidate, repo)
        for repo in snapshot.directory.repos_of(target)
    )
