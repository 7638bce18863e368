"""Which pools, on which hosts, offer the labels that a job asks for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from app.model.directory import Repo, Target
from app.model.host import HostState
from app.model.labels import Labels, fits
from app.settings import Pool, Settings

_UNHEARD_OF = HostState()


@dataclass(frozen=True, eq=False)
class PoolCandidate:
    """A pool, with the labels that its runners get on each host, in the order of filling."""

    name: str
    pool: Pool
    labels_on: Mapping[str, Labels]

    @cached_property
    def org(self) -> bool:
        return self.pool.scope == "org"

    @cached_property
    def persistent(self) -> bool:
        return self.pool.persistent

    @cached_property
    def is_eager(self) -> bool:
        """Nothing holds a target back but the room in the pool and on its hosts."""
        pool = self.pool
        return not (pool.persistent or pool.max_per_repo) and pool.pacing == "immediate"

    @cached_property
    def first_host(self) -> str:
        return next(iter(self.labels_on))

    @cached_property
    def shape(self) -> str:
        """Equal for pools whose runners take the same room on the same hosts."""
        return repr((*self.labels_on, self.pool.cpus, self.pool.memory, self.pool.gpus))

    def target(self, repo: Repo) -> Target:
        return repo.target(self.pool.scope)


class Catalog:
    def __init__(self, settings: Settings, hosts: Mapping[str, HostState]) -> None:
        self.candidates = {
            name: PoolCandidate(name, pool, _labels_on(pool, settings, hosts))
            for name, pool in settings.pools.items()
        }
        self._fitting: dict[Labels, list[PoolCandidate]] = {}
        self._for_repo: dict[str, dict[Labels, str]] = {}

    def fitting(self, labels: Labels) -> list[PoolCandidate]:
        """Fewest labels first, which leaves special runners to the jobs that need them."""
        if labels not in self._fitting:
            narrowed = (_narrowed(candidate, labels) for candidate in self.candidates.values())
            self._fitting[labels] = sorted(
                (candidate for candidate in narrowed if candidate.labels_on),
                key=lambda candidate: min(map(len, candidate.labels_on.values())),
            )
        return self._fitting[labels]

    def labels_for_repo(self, repo_name: str) -> Mapping[Labels, str]:
        """Every label set that a repo's jobs can ask for, with a pool that has it."""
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


def _narrowed(candidate: PoolCandidate, labels: Labels) -> PoolCandidate:
    labels_on = {host: given for host, given in candidate.labels_on.items() if fits(labels, given)}
    return PoolCandidate(candidate.name, candidate.pool, labels_on)
