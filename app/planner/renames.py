"""Entries of a pool's `repos` that name a repo as it was called before a rename or a transfer."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from app.model.directory import Repo, RepoDirectory
from app.settings import Settings


class OutdatedLine(NamedTuple):
    pool: str
    pattern: str  # as written, with its "!" if it has one
    repo: Repo  # as it is called now; the first, if a wildcard stood for several

    @property
    def replacement(self) -> str:
        sign = "!" if self.pattern.startswith("!") else ""
        owner, name = self.repo.name.split("/")
        return f"{sign}{owner}/{self.pattern.partition('/')[2] if '*' in self.pattern else name}"


def outdated_lines(settings: Settings, directory: RepoDirectory) -> list[OutdatedLine]:
    return [
        OutdatedLine(name, pattern, renamed[0])
        for name, pool in settings.pools.items()
        for pattern in pool.repos
        if (renamed := _renamed(pattern, directory))
    ]


def included_ids(patterns: Iterable[str], directory: RepoDirectory) -> set[int]:
    """The repos that a rename has taken out of `patterns`."""
    return {repo.id for p in patterns if not p.startswith("!") for repo in _renamed(p, directory)}


def excluded_ids(patterns: Iterable[str], directory: RepoDirectory) -> set[int]:
    """The repos that a rename has taken out of the exclusions among `patterns`."""
    return {repo.id for p in patterns if p.startswith("!") for repo in _renamed(p, directory)}


def _renamed(entry: str, directory: RepoDirectory) -> list[Repo]:
    """What an entry used to match, if it matches nothing now."""
    pattern = entry.removeprefix("!").casefold()
    ids = (id for name, id in directory.former_names.items() if fnmatchcase(name, pattern))
    found = [repo for id in ids if (repo := directory.repos[id]).installation_id]
    if "*" in pattern:
        # A repo may be renamed to take it out of a wildcard, so only a new owner's name counts.
        any_owner = f"*/{pattern.rpartition('/')[2]}"
        found = [repo for repo in found if fnmatchcase(repo.name.casefold(), any_owner)]
    current = (repo.name.casefold() for repo in directory.repos.values() if repo.installation_id)
    return [] if found and any(fnmatchcase(name, pattern) for name in current) else found
