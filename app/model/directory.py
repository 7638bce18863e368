"""Where the App is installed, and how well each repo's queue is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from app.model.problem import Problem

Scope = Literal["repo", "org"]


class Target(NamedTuple):
    """Where a runner is registered. Ids, because names change."""

    scope: Scope
    id: int  # of the repo, or of the organization's installation


_target = lru_cache(maxsize=16384)(Target)  # a plan asks for thousands, and a hit costs far less


@dataclass(frozen=True, slots=True)
class Installation:
    id: int
    account: str
    is_org: bool = True
    permissions: Mapping[str, str] = field(default_factory=dict)
    suspended: bool = False
    # Whether the App has only selected repos. It is None until GitHub has said.
    selected: bool | None = None

    def may(self, permission: str, level: Literal["read", "write"]) -> bool:
        return self.permissions.get(permission) in {level, "write", "admin"}


@dataclass(frozen=True, slots=True)
class Repo:
    id: int
    name: str  # owner/name
    installation_id: int | None  # None while unknown, and once the App has lost the repo
    private: bool = True
    archived: bool = False
    has_workflows: bool = True

    def target(self, scope: Scope) -> Target:
        return _target(scope, self.id if scope == "repo" else self.installation_id or 0)

    @property
    def targets(self) -> tuple[Target, Target]:
        """Both places whose runners can take its jobs."""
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
    repo_ids: frozenset[int] | None = None  # None when every repo may use it
    workflows: tuple[str, ...] | None = None  # None when every workflow may use it

    def admits(self, repo: Repo) -> bool:
        selected = self.repo_ids is None or repo.id in self.repo_ids
        return selected and (repo.private or self.allows_public)


@dataclass(frozen=True)
class RepoDirectory:
    installations: Mapping[int, Installation] = field(default_factory=dict)
    repos: Mapping[int, Repo] = field(default_factory=dict)
    former_names: Mapping[str, int] = field(default_factory=dict)  # repo ids, by casefolded name

    @cached_property
    def by_name(self) -> Mapping[str, Repo]:
        """Those that the App still has, by casefolded name."""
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
        """None once the App can no longer make calls about this target."""
        owner = self.owner(target)
        installation = self.installation_of(owner) if isinstance(owner, Repo) else owner
        return installation if installation and not installation.suspended else None

    def runners_owner(self, target: Target) -> Repo | Installation | None:
        """None unless the App may read the runners there."""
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
    AT_LEAST = "floor"  # the API's word for it; a cap was hit, so there may be more jobs
    UNKNOWN = "unknown"  # the last read failed, or there has been none


@dataclass(frozen=True, slots=True)
class Coverage:
    """How far the stored queue of one watched repo can be trusted."""

    certainty: Certainty = Certainty.UNKNOWN
    read_at: float = 0.0  # when the last good poll began
    error: Problem | None = None  # of the last poll, if it failed

    @property
    def problem(self) -> str | None:
        return self.error.detail if self.error else None


@dataclass(frozen=True, slots=True)
class ForkPolicy:
    """Whether GitHub makes a maintainer approve outsiders' runs from forks of one repo.

    It never asks that of the organization's members in a public repo, or of people with write
    access in a private one.
    """

    approves_all: bool  # False if it is weaker, or could not be read
    read_at: float
    setting: str | None = None  # GitHub's `approval_policy`; None for a private repo
    forks_run: bool = True  # a private repo can turn their workflows off altogether
    error: Problem | None = None  # why it could not be read
