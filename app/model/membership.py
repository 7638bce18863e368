"""Applies news of installations and repos to the directory.

A webhook may be late, so it can mark a repo as public but never as private. Private repos are
trusted more, and only a read from the API may widen trust.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from app.model.directory import Installation, Repo, RepoDirectory


def reachable(directory: RepoDirectory, repo: Repo) -> bool:
    """Return whether the App can read this repo, and jobs can run in it."""
    installation = directory.installation_of(repo)
    return installation is not None and not installation.suspended and not repo.archived


def with_installation(directory: RepoDirectory, installation: Installation) -> RepoDirectory:
    return replace(
        directory, installations={**directory.installations, installation.id: installation}
    )


def without_installation(directory: RepoDirectory, installation_id: int) -> RepoDirectory:
    rest = {id: each for id, each in directory.installations.items() if id != installation_id}
    return replace(without_repos(directory, installation_id, directory.repos), installations=rest)


def with_repos(directory: RepoDirectory, repos: Iterable[Repo]) -> RepoDirectory:
    """Add or update repos. As on GitHub, an old name leads to its repo until another takes it."""
    new = {repo.id: repo for repo in repos}
    had = {directory.repos[id].name.casefold(): id for id in new if id in directory.repos}
    taken = {repo.name.casefold() for repo in new.values()}
    former = {
        name: id for name, id in {**directory.former_names, **had}.items() if name not in taken
    }
    return replace(directory, repos={**directory.repos, **new}, former_names=former)


def without_repos(
    directory: RepoDirectory, installation_id: int, repo_ids: Collection[int]
) -> RepoDirectory:
    """Mark repos as lost to the App. They keep their entries, so that history can name them."""
    lost = (
        replace(repo, installation_id=None)
        for repo in directory.repos.values()
        if repo.installation_id == installation_id and repo.id in repo_ids
    )
    return with_repos(directory, lost)


def with_workflows(directory: RepoDirectory, repo_id: int, has_workflows: bool) -> RepoDirectory:
    return with_repos(directory, [replace(directory.repos[repo_id], has_workflows=has_workflows)])


def announced(directory: RepoDirectory, repos: Iterable[Repo]) -> RepoDirectory:
    """Apply a webhook that announces these repos or a change to them."""
    return with_repos(directory, (_announced(directory.repos.get(repo.id), repo) for repo in repos))


def agrees(directory: RepoDirectory, seen: Repo) -> bool:
    """Return whether the directory already holds what a job or a run said about its repo."""
    stored = directory.repos.get(seen.id)
    return (
        stored is not None
        and stored.has_workflows
        and stored.installation_id in directory.installations
        and seen.installation_id in (None, stored.installation_id)
        and (stored.name, stored.private) == (seen.name, seen.private)
    )


def mentioned(directory: RepoDirectory, seen: Repo) -> RepoDirectory:
    """Apply what a job or a run said about its repo, which may predate a rename or a removal."""
    stored = directory.repos.get(seen.id, seen)
    repo = replace(stored, private=stored.private and seen.private, has_workflows=True)
    return directory if directory.repos.get(seen.id) == repo else with_repos(directory, [repo])


def installations_listed(
    directory: RepoDirectory, before: RepoDirectory, listed: list[Installation]
) -> RepoDirectory:
    """Apply a full listing, except to entries that changed while it was being read.

    `before` is the directory as it was when the read began.
    """
    found = {installation.id: installation for installation in listed}
    named = {repo.installation_id for repo in before.repos.values() if repo.installation_id}
    for id in found.keys() | before.installations.keys() | named:
        if directory.installations.get(id) != before.installations.get(id):
            continue
        if id in found:
            directory = with_installation(directory, found[id])
        else:
            directory = without_installation(directory, id)
    return directory


def repos_listed(
    directory: RepoDirectory, before: RepoDirectory, installation_id: int, listed: list[Repo]
) -> RepoDirectory:
    """Apply a full listing, except to entries that changed while it was being read.

    `before` is the directory as it was when the read began.
    """
    if installation_id not in directory.installations:
        return directory
    newer = {id for id, repo in directory.repos.items() if repo != before.repos.get(id)}
    missing = directory.repos.keys() - newer - {repo.id for repo in listed}
    found = (
        replace(repo, has_workflows=directory.repos.get(repo.id, repo).has_workflows)
        for repo in listed
        if repo.id not in newer
    )
    return without_repos(with_repos(directory, found), installation_id, missing)


def _announced(stored: Repo | None, seen: Repo) -> Repo:
    if stored is None:
        return seen
    return replace(
        seen,
        installation_id=seen.installation_id or stored.installation_id,
        private=seen.private and stored.private,
        has_workflows=stored.has_workflows,
    )
