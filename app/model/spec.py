"""The settings that a runner was made from, and how to renew it when they change."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

from app.model.directory import Target
from app.model.labels import Labels, folded


class Lifecycle(StrEnum):
    EPHEMERAL = "ephemeral"
    PERSISTENT = "persistent"
    ADOPTED = "adopted"  # A person registered the runner, and its own service starts it.


class Renewal(StrEnum):
    RESTART = "restart"
    REPLACE = "replace"


@dataclass(frozen=True, slots=True)
class Trust:
    """Whose jobs a runner may run."""

    repos: tuple[str, ...] = ()
    events: tuple[str, ...] | None = None
    allow_public: bool = False
    allow_forks: bool | Literal["approved"] = False
    # In these repos a maintainer approves outsiders' runs from forks.
    approved_repos: tuple[int, ...] = ()
    branches: tuple[str, ...] | None = None
    # An organization's runner has this digest of the App's repos, unless the App has them all.
    selected_repos_hash: str | None = None


@dataclass(frozen=True, slots=True)
class Build:
    """The user, image and limits with which a host starts a runner."""

    user: str | None = None
    image: str | None = None
    cpus: float | None = None
    memory: int | None = None
    gpus: int | None = None  # None means one GPU, if the host lists any.
    disk: int | None = None  # Only a virtual machine has a disk of its own.


_NO_TRUST, _NO_BUILD = Trust(), Build()


@dataclass(frozen=True)
class RunnerSpec:
    kind: Lifecycle
    target: Target
    labels: Labels
    group: str | None = None
    trust: Trust = _NO_TRUST
    build: Build = _NO_BUILD
    # Whether the runner has only some of its pool's labels, to keep larger jobs off it.
    narrowed: bool = False
    env_hash: str = ""  # Only a digest of `env` is kept, because its values can be secrets.

    @cached_property
    def restart_hash(self) -> str:
        """A digest of the settings that a listener reads when it starts."""
        trust = self.trust
        repos = (sorted(trust.repos), trust.approved_repos, trust.selected_repos_hash)
        return digest(self.env_hash, repos)

    @cached_property
    def replace_hash(self) -> str:
        """A digest of what is fixed at registration, and of whose jobs may have left files."""
        return digest(self.kind, self.target.scope, sorted(folded(self.labels)), self._trust_hash)

    @cached_property
    def _trust_hash(self) -> str:
        trust = self.trust
        repos = sorted(trust.repos) if self.target.scope == "org" else None
        jobs = (repos, trust.events and sorted(trust.events), trust.allow_public, trust.allow_forks)
        branches = trust.branches and sorted(trust.branches)
        return digest(self.group and self.group.casefold(), jobs, branches, self.build)

    def is_trusted_like(self, other: "RunnerSpec") -> bool:
        """Return whether both specs admit the same jobs, and run them with the same build."""
        return self._trust_hash == other._trust_hash

    def is_same_sort(self, other: "RunnerSpec") -> bool:
        return (self.kind, self.target.scope) == (other.kind, other.target.scope)

    def renewal_for(self, desired: "RunnerSpec") -> Renewal | None:
        if self == desired:  # This is the usual case, and comparing is quicker than hashing.
            return None
        if self.replace_hash != desired.replace_hash:
            return Renewal.REPLACE
        return Renewal.RESTART if self.restart_hash != desired.restart_hash else None


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]
