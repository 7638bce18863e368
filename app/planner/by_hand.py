"""Placing a runner that a person asks for. `force` overrides limits and the gate, never trust."""

from collections.abc import Iterator
from dataclasses import replace

from app.model.roster import Target
from app.planner.gate import Room
from app.planner.result import Cause, Launch, Wait
from app.planner.snapshot import Snapshot
from app.planner.timers import Timers
from app.planner.trust import Router
from app.planner.vacancy import Vacancies
from app.settings import Settings


def launch_by_hand(
    pool: str, target: Target, host: str | None, force: bool, snapshot: Snapshot, settings: Settings
) -> Launch | Wait:
    snapshot = _impatient(snapshot)
    router, room = Router(snapshot, settings), Room(snapshot, settings)
    offer = router.catalog.offers[pool]
    if host is not None:
        if host not in offer.labels_on:
            return Wait(Cause.UNSERVED, f"Pool {pool} does not use {host}.", "Name another host.")
        offer = replace(offer, labels_on={host: offer.labels_on[host]})
    if bar := _trust_bar(pool, target, snapshot, router):
        return bar
    vacancies = Vacancies(snapshot, room, Timers(snapshot.now))
    chosen = vacancies.target_bar(offer, target) or vacancies.host_for(offer)
    if isinstance(chosen, str):
        return Launch(pool, chosen, target, offer.labels_on[chosen], "It was asked for.")
    up = next((name for name in offer.labels_on if not room.down[name]), None)
    if up is None:
        return chosen
    if not force:
        return chosen._replace(next_step="Use --force to add it all the same.")
    return Launch(pool, up, target, offer.labels_on[up], f"Forced past the gate. {chosen.detail}")


def _impatient(snapshot: Snapshot) -> Snapshot:
    """A person's request is the retry that a back-off waits for, and fetches the package itself."""
    hosts = {
        name: replace(state, report=replace(state.report, preparing=None), untried=False)
        for name, state in snapshot.hosts.items()
    }
    return replace(snapshot, hosts=hosts, backoffs={})


def served_targets(pool: str, snapshot: Snapshot, settings: Settings) -> Iterator[Target]:
    router = Router(snapshot, settings)
    offer = router.catalog.offers[pool]
    for repo in snapshot.roster.repos.values():
        if offer.pool.serves(repo.name) and not repo.archived and not router.repo_bar(offer, repo):
            yield repo.target(offer.pool.scope)


def _trust_bar(pool: str, target: Target, snapshot: Snapshot, router: Router) -> Wait | None:
    offer = router.catalog.offers[pool]
    if target.scope != offer.pool.scope:
        wanted = "an organization" if offer.pool.scope == "org" else "a repo, as owner/name"
        detail = f"Pool {pool} has scope {offer.pool.scope}."
        return Wait(Cause.UNSERVED, detail, f"Name {wanted}.")
    repos = [repo for repo in snapshot.roster.repos_of(target) if offer.pool.serves(repo.name)]
    if not repos:
        detail = f"Pool {pool} does not serve {snapshot.roster.name_of(target)}."
        return Wait(Cause.UNSERVED, detail, f"Add it to pools.{pool}.repos.")
    bars = [router.repo_bar(offer, repo) for repo in repos]
    return bars[0] if all(bars) else None
