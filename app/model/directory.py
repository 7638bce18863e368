"""Where the App is installed, and how well each repo's queue is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from app.model.problem import Problem

Scope = Literal["repo", "org"]


class Target(NamedTuple):
    """The repo or organization where a runner is registered, by id because names change."""

    scope: Scope
    id: int  # This is the repo's id, or the id of the organization's installation.


# A plan asks for thousands of targets, and a cached one costs far less than a new one.
_target = lru_cache(maxsize=16384)(Target)


@dataclass(frozen=True, slots=True)
class Installation:
    id: int
    account: str
    is_org: bool = True
    permissions: Mapping[str, str] = field(default_factory=dict)
    suspended: bool = False
    # Whether the App has only selected repos. This is None until GitHub has said.
    selected: bool | None = None

    def may(self, permission: str, level: Literal["read", "write"]) -> bool:
        return self.permissions.get(permission) in {level, "write", "admin"}


@dataclass(frozen=True, slots=True)
class Repo:
    id: int
    name: str  # The name has the form `owner/name`.
    # This is None while it is unknown, and once the App has lost the repo.
    installation_id: int | None
    private: bool = True
    archived: bool = False
    has_workflows: bool = True

    def target(self, scope: Scope) -> Target:
        return _target(scope, self.id if scope == "repo" else self.installation_id or 0)

    @property
    def targets(self) -> tuple[Target, Target]:
        """The repo itself and its organization, since runners of either can take its jobs."""
        return _target("repo", self.id), _target("org", self.installation_id or 0)


RUNNER_PERMISSION: Mapping[Scope, str] = {
    "repo": "administration",
    "org": "organization_self_hosted_runners",
}


@dataclass(frozen=True, slots=True)
class RunnerGroup:
    id: int
    name: str
    allows_public: bool
    repo_ids: frozenset[int] | None = None  # None means that every repo may use the group.
    workflows: tuple[str, ...] | None = None  # None means that every workflow may use the group.

    def admits(self, repo: Repo) -> bool:
        selected = self.repo_ids is None or repo.id in self.repo_ids
        return selected and (repo.private or self.allows_public)


@dataclass(frozen=True)
class RepoDirectory:
    installations: Mapping[int, Installation] = field(default_factory=dict)
    repos: Mapping[int, Repo] = field(default_factory=dict)
    # This maps each casefolded earlier name of a repo to the repo's id.
    former_names: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def by_name(self) -> Mapping[str, Repo]:
        """The repos that the App still has, by casefolded name."""
        return {repo.name.casefold(): repo for repo in self.repos.values() if repo.installation_id}

    @cached_property
    def by_installation(self) -> Mapping[int | None, list[Repo]]:
        found: dict[int | None, list[Repo]] = {}
        for repo in self.repos.values():
            found.setdefault(repo.installation_id, []).append(repo)
        return found

    def installation_of(self, repo: Repo) -> Installation | None:
        return self.installations.get(repo.installation_id or 0)

    def owner(self, target: Target) -> Repo | Installation | None:
        return (self.repos if target.scope == "repo" else self.installations).get(target.id)

    def installation_for(self, target: Target) -> Installation | None:
        """Return the target's installation, or None if it is removed or suspended."""
        owner = self.owner(target)
        installation = self.installation_of(owner) if isinstance(owner, Repo) else owner
        return installation if installation and not installation.suspended else None

    def runners_owner(self, target: Target) -> Repo | Installation | None:
        """Return the target's repo or installation, or None if the App may not list its runners."""
        installation = self.installation_for(target)
        if installation is None or (target.scope == "org" and not installation.is_org):
            return None
        allowed = installation.may(RUNNER_PERMISSION[target.scope], "read")
        return self.owner(target) if allowed else None

    def name_of(self, target: Target) -> str:
        match self.owner(target):
            case Repo(name=name) | Installation(account=name):
                return name
        return f"{target.scope} {target.id}"

    def target_named(self, name: str) -> Target | None:
        """Look up `owner/name` or an organization, in any letter case."""
        wanted = name.casefold()
        if repo := self.by_name.get(wanted):
            return Target("repo", repo.id)
        for installation in self.installations.values():
            if installation.is_org and installation.account.casefold() == wanted:
                return Target("org", installation.id)
        renamed = self.repos.get(self.former_names.get(wanted, 0))
        return Target("repo", renamed.id) if renamed and renamed.installation_id else None

    def repos_of(self, target: Target) -> list[Repo]:
        if target.scope == "repo":
            return [self.repos[target.id]] if target.id in self.repos else []
        return self.by_installation.get(target.id, [])


class Certainty(StrEnum):
    COMPLETE = "complete"
    AT_LEAST = "floor"  # A poll hit a cap, so there may be more jobs. Our API calls this "floor".
    UNKNOWN = "unknown"  # The last poll failed, or there has been none.


@dataclass(frozen=True, slots=True)
class Coverage:
    """How far the stored queue of one watched repo can be trusted."""

    certainty: Certainty = Certainty.UNKNOWN
    read_at: float = 0.0  # The last successful poll began at this time.
    error: Problem | None = None  # This is set if the last poll failed.

    @property
    def problem(self) -> str | None:
        return self.error.detail if self.error else None


@dataclass(frozen=True, slots=True)
class ForkPolicy:
    """Whether GitHub makes a maintainer approve outsiders' runs from forks of one repo.

    GitHub never asks for approval of the organization's members in a public repo, or of people with
    write access in a private one.
    """

    # This is False if some outsiders need no approval, or if the policy could not be read.
    approves_all: bool
    read_at: float
    setting: str | None = None  # This is GitHub's `approval_policy`, or None for a private repo.
    forks_run: bool = True  # A private repo can turn workflows from forks off altogether.
    error: Problem | None = None  # This is set if the policy could not be read.
