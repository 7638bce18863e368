"""How news of installations and repos changes the roster.

A webhook may be late, so it can make a repo public but never private: only a read widens trust.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from app.model.roster import Installation, Repo, Roster


def reachable(roster: Roster, repo: Repo) -> bool:
    """Whether the App can read this repo, and jobs can run in it."""
    installation = roster.installation_of(repo)
    return installation is not None and not installation.suspended and not repo.archived


def with_installation(roster: Roster, installation: Installation) -> Roster:
    return replace(roster, installations={**roster.installations, installation.id: installation})


def without_installation(roster: Roster, installation_id: int) -> Roster:
    rest = {id: each for id, each in roster.installations.items() if id != installation_id}
    return replace(without_repos(roster, installation_id, roster.repos), installations=rest)


def with_repos(roster: Roster, repos: Iterable[Repo]) -> Roster:
    return replace(roster, repos={**roster.repos, **{repo.id: repo for repo in repos}})


def without_repos(roster: Roster, installation_id: int, repo_ids: Collection[int]) -> Roster:
    """A lost repo keeps its entry, which names it in history."""
    lost = (
        replace(repo, installation_id=None)
        for repo in roster.repos.values()
        if repo.installation_id == installation_id and repo.id in repo_ids
    )
    return with_repos(roster, lost)


def with_workflows(roster: Roster, repo_id: int, has_workflows: bool) -> Roster:
    return with_repos(roster, [replace(roster.repos[repo_id], has_workflows=has_workflows)])


def announced(roster: Roster, repos: Iterable[Repo]) -> Roster:
    """Take in a webhook whose subject is these repos."""
    return with_repos(roster, (_announced(roster.repos.get(repo.id), repo) for repo in repos))


def agrees(roster: Roster, seen: Repo) -> bool:
    """Whether a job's or a run's mention of its repo holds no news."""
    stored = roster.repos.get(seen.id)
    return (
        stored is not None
        and stored.has_workflows
        and stored.installation_id in roster.installations
        and seen.installation_id in (None, stored.installation_id)
        and (stored.name, stored.private) == (seen.name, seen.private)
    )


def mentioned(roster: Roster, seen: Repo) -> Roster:
    """Take in a job's or a run's mention of its repo, which may predate a rename or a removal."""
    stored = roster.repos.get(seen.id, seen)
    repo = replace(stored, private=stored.private and seen.private, has_workflows=True)
    return roster if roster.repos.get(seen.id) == repo else with_repos(roster, [repo])


def installations_listed(roster: Roster, before: Roster, listed: list[Installation]) -> Roster:
    """Take in a whole listing, except where the roster has changed since `before` it began."""
    found = {installation.id: installation for installation in listed}
    named = {repo.installation_id for repo in before.repos.values() if repo.installation_id}
    for id in found.keys() | before.installations.keys() | named:
        if roster.installations.get(id) != before.installations.get(id):
            continue
        if id in found:
            roster = with_installation(roster, found[id])
        else:
            roster = without_installation(roster, id)
    return roster


def repos_listed(
    roster: Roster, before: Roster, installation_id: int, listed: list[Repo]
) -> Roster:
    """Take in a whole listing, except where the roster has changed since `before` it began."""
    if installation_id not in roster.installations:
        return roster
    newer = {id for id, repo in roster.repos.items() if repo != before.repos.get(id)}
    missing = roster.repos.keys() - newer - {repo.id for repo in listed}
    found = (
        replace(repo, has_workflows=roster.repos.get(repo.id, repo).has_workflows)
        for repo in listed
        if repo.id not in newer
    )
    return without_repos(with_repos(roster, found), installation_id, missing)


def _announced(stored: Repo | None, seen: Repo) -> Repo:
    if stored is None:
        return seen
    return replace(
        seen,
        installation_id=seen.installation_id or stored.installation_id,
        private=seen.private and stored.private,
        has_workflows=stored.has_workflows,
    )
