"""The limits that a pool sets on its own runners."""

from app.model.directory import Target
from app.model.labels import folded
from app.model.reason import Reason, because
from app.model.runner import Runner
from app.model.spec import Lifecycle
from app.planner.limits.usage import HOLD_NO_PLACE, FleetUsage
from app.planner.routing.matching import PoolCandidate
from app.settings import Pool


def supplies(runner: Runner, name: str, pool: Pool) -> bool:
    """Hand-registered runners with a persistent pool's labels count as the pool's own."""
    if runner.state in HOLD_NO_PLACE:
        return False
    if runner.kind is not Lifecycle.ADOPTED:
        return runner.pool == name
    return pool.persistent and folded(pool.labels) <= folded(runner.labels)


def runners_for(candidate: PoolCandidate, target: Target, usage: FleetUsage) -> int:
    return sum(supplies(r, candidate.name, candidate.pool) for r in usage.runners_of(target))


def repo_max(candidate: PoolCandidate, target: Target, usage: FleetUsage) -> Reason | None:
    limit = candidate.pool.max_per_repo if target.scope == "repo" else None
    if limit and (runners := runners_for(candidate, target, usage)) >= limit:
        return because("repo-max", pool=candidate.name, runners=runners, limit=limit)
    return None


def pool_max(candidate: PoolCandidate, usage: FleetUsage) -> Reason | None:
    limit, runners = candidate.pool.max, usage.by_pool.get(candidate.name, 0)
    if limit is not None and runners >= limit:
        return because("pool-max", pool=candidate.name, runners=runners, limit=limit)
    return None
