"""Finds the entries in a pool's `repos` that use a repo's name from before a rename or transfer."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from app.model.directory import Repo, RepoDirectory
from app.settings import Settings


class OutdatedLine(NamedTuple):
    pool: str
    pattern: str  # This is the entry as written, including any leading "!".
    # This repo has its present name. If a wildcard matched several repos, it is the first.
    repo: Repo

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
    """Return the ids of the repos that `patterns` included until the repos were renamed."""
    return {repo.id for p in patterns if not p.startswith("!") for repo in _renamed(p, directory)}


def excluded_ids(patterns: Iterable[str], directory: RepoDirectory) -> set[int]:
    """Return the ids of the repos that `patterns` excluded until the repos were renamed."""
    return {repo.id for p in patterns if p.startswith("!") for repo in _renamed(p, directory)}


def _renamed(entry: str, directory: RepoDirectory) -> list[Repo]:
    """Return the repos whose former names match `entry`, if no present name matches it."""
    pattern = entry.removeprefix("!").casefold()
    ids = (id for name, id in directory.former_names.items() if fnmatchcase(name, pattern))
    found = [repo for id in ids if (repo := directory.repos[id]).installation_id]
    if "*" in pattern:
        # A repo may be renamed on purpose to leave a wildcard, so only a change of owner counts.
        any_owner = f"*/{pattern.rpartition('/')[2]}"
        found = [repo for repo in found if fnmatchcase(repo.name.casefold(), any_owner)]
    current = (repo.name.casefold() for repo in directory.repos.values() if repo.installation_id)
    return [] if found and any(fnmatchcase(name, pattern) for name in current) else found
