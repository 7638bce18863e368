"""Places a runner that a person asks for. `force` overrides limits, but never trust rules."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from app.model.directory import Target
from app.model.reason import because
from app.planner.limits.gate import Gate, usage_of
from app.planner.limits.growth import Commitments, Growth
from app.planner.limits.pacing import Pacer
from app.planner.result import Cause, Launch, Wait
from app.planner.routing.matching import PoolCandidate
from app.planner.routing.trust import Router
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.settings import Settings

NEEDS_FORCE: Final = "needs-force"  # The refusal can be overridden with `--force`.


def launch_by_hand(
    pool: str, target: Target, host: str | None, force: bool, snapshot: Snapshot, settings: Settings
) -> Launch | Wait:
    snapshot = _impatient(snapshot)
    router, gate = Router(snapshot, settings), Gate(snapshot, settings)
    candidate = router.catalog.candidates[pool]
    if host is not None:
        if host not in candidate.labels_on:
            return Wait(Cause.UNSERVED, because("host-not-in-pool", pool=pool, host=host))
        candidate = PoolCandidate(pool, candidate.pool, {host: candidate.labels_on[host]})
    if blocker := _trust_blocker(pool, target, snapshot, router):
        return blocker
    usage, timers = usage_of(snapshot, settings), Timers(snapshot.now)
    so_far = Commitments(usage, Pacer.of(snapshot, timers))
    chosen = Growth(snapshot, gate, usage, (), timers).place(candidate, target, so_far)
    if not isinstance(chosen, Wait):
        return Launch(pool, chosen.host, target, chosen.labels, because("asked-for"))
    up = next((name for name in candidate.labels_on if not gate.down[name]), None)
    if up is None:
        return chosen
    if not force:
        return chosen._replace(reason=because(NEEDS_FORCE, blocker=chosen.reason))
    return Launch(
        pool, up, target, candidate.labels_on[up], because("forced", blocker=chosen.reason)
    )


def _impatient(snapshot: Snapshot) -> Snapshot:
    """Remove back-offs and pending downloads from a snapshot.

    A person's request waits for neither, since its launch fetches the runner itself.
    """
    hosts = {
        name: replace(state, report=replace(state.report, preparing=None), untried=False)
        for name, state in snapshot.hosts.items()
    }
    return replace(snapshot, hosts=hosts, backoffs={})


def served_targets(pool: str, snapshot: Snapshot, settings: Settings) -> Iterator[Target]:
    router = Router(snapshot, settings)
    candidate = router.catalog.candidates[pool]
    for repo in snapshot.directory.repos.values():
        if (
            candidate.pool.serves(repo.name)
            and not repo.archived
            and not router.repo_blocker(candidate, repo)
        ):
            yield repo.target(candidate.pool.scope)


def _trust_blocker(pool: str, target: Target, snapshot: Snapshot, router: Router) -> Wait | None:
    candidate = router.catalog.candidates[pool]
    if target.scope != candidate.pool.scope:
        org = candidate.org
        reason = because("needs-org", pool=pool) if org else because("needs-repo", pool=pool)
        return Wait(Cause.UNSERVED, reason)
    repos = [
        repo for repo in snapshot.directory.repos_of(target) if candidate.pool.serves(repo.name)
    ]
    if not repos:
        name = snapshot.directory.name_of(target)
        return Wait(Cause.UNSERVED, because("target-not-in-pool", pool=pool, target=name))
    blockers = [router.repo_blocker(candidate, repo) for repo in repos]
    return blockers[0] if all(blockers) else None
