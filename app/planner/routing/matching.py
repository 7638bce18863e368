"""Finds the pools and hosts that offer the labels that a job asks for."""

from collections.abc import Mapping

from app.model.directory import Repo, Target
from app.model.host import HostState
from app.model.labels import Labels, fits
from app.settings import Pool, Settings

_UNHEARD_OF = HostState()


class PoolCandidate:
    """A pool, with its runners' labels on each host. The hosts are in the order of preference."""

    def __init__(self, name: str, pool: Pool, labels_on: Mapping[str, Labels]) -> None:
        self.name = name
        self.pool = pool
        self.labels_on = labels_on
        self.first_host = next(iter(labels_on), "")
        self.scope = pool.scope
        self.org = pool.scope == "org"
        self.persistent = pool.persistent

    def target(self, repo: Repo) -> Target:
        return repo.target(self.scope)


class Catalog:
    def __init__(self, settings: Settings, hosts: Mapping[str, HostState]) -> None:
        self.candidates = {
            name: PoolCandidate(name, pool, _labels_on(pool, settings, hosts))
            for name, pool in settings.pools.items()
        }
        self._fitting: dict[Labels, list[PoolCandidate]] = {}
        self._for_repo: dict[str, dict[Labels, str]] = {}

    def fitting(self, labels: Labels) -> list[PoolCandidate]:
        """Return the pools that fit, fewest labels first, so that special runners stay free."""
        if labels not in self._fitting:
            narrowed = (_narrowed(candidate, labels) for candidate in self.candidates.values())
            self._fitting[labels] = sorted(
                filter(None, narrowed),
                key=lambda candidate: min(map(len, candidate.labels_on.values())),
            )
        return self._fitting[labels]

    def labels_for_repo(self, repo_name: str) -> Mapping[Labels, str]:
        """Return every label set that a repo's jobs can ask for, with a pool that has it."""
        if repo_name not in self._for_repo:
            self._for_repo[repo_name] = {
                labels: candidate.name
                for candidate in self.candidates.values()
                if candidate.pool.serves(repo_name)
                for labels in candidate.labels_on.values()
            }
        return self._for_repo[repo_name]


def pool_for(
    labels: Labels, repo_name: str, settings: Settings, hosts: Mapping[str, HostState]
) -> str | None:
    candidates = Catalog(settings, hosts).fitting(labels)
    return next(
        (candidate.name for candidate in candidates if candidate.pool.serves(repo_name)), None
    )


def _labels_on(pool: Pool, settings: Settings, hosts: Mapping[str, HostState]) -> dict[str, Labels]:
    return {
        host: settings.labels_for(pool, host, hosts.get(host, _UNHEARD_OF).report.platform)
        for host in settings.hosts_of(pool)
    }


def _narrowed(candidate: PoolCandidate, labels: Labels) -> PoolCandidate | None:
    labels_on = {host: given for host, given in candidate.labels_on.items() if fits(labels, given)}
    return PoolCandidate(candidate.name, candidate.pool, labels_on) if labels_on else None
