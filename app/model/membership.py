"""How news of installations and repos changes the directory.

A webhook may be late, so it can make a repo public but never private: only a read widens trust.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from app.model.directory import Installation, Repo, RepoDirectory


def reachable(directory: RepoDirectory, repo: Repo) -> bool:
    """Whether the App can read this repo, and jobs can run in it."""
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
    """As on GitHub, a former name leads to its repo until another repo takes it."""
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
    """A lost repo keeps its entry, which names it in history."""
    lost = (
        replace(repo, installation_id=None)
        for repo in directory.repos.values()
        if repo.installation_id == installation_id and repo.id in repo_ids
    )
    return with_repos(directory, lost)


def with_workflows(directory: RepoDirectory, repo_id: int, has_workflows: bool) -> RepoDirectory:
    return with_repos(directory, [replace(directory.repos[repo_id], has_workflows=has_workflows)])


def announced(directory: RepoDirectory, repos: Iterable[Repo]) -> RepoDirectory:
    """Take in a webhook whose subject is these repos."""
    return with_repos(directory, (_announced(directory.repos.get(repo.id), repo) for repo in repos))


def agrees(directory: RepoDirectory, seen: Repo) -> bool:
    """Whether a job's or a run's mention of its repo holds no news."""
    stored = directory.repos.get(seen.id)
    return (
        stored is not None
        and stored.has_workflows
        and stored.installation_id in directory.installations
        and seen.installation_id in (None, stored.installation_id)
        and (stored.name, stored.private) == (seen.name, seen.private)
    )


def mentioned(directory: RepoDirectory, seen: Repo) -> RepoDirectory:
    """Take in a job's or a run's mention of its repo, which may predate a rename or a removal."""
    stored = directory.repos.get(seen.id, seen)
    repo = replace(stored, private=stored.private and seen.private, has_workflows=True)
    return directory if directory.repos.get(seen.id) == repo else with_repos(directory, [repo])


def installations_listed(
    directory: RepoDirectory, before: RepoDirectory, listed: list[Installation]
) -> RepoDirectory:
    """Take in a whole listing, except where the directory has changed since `before` it began."""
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
    """Take in a whole listing, except where the directory has changed since `before` it began."""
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
