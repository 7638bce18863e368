"""What stays the same throughout a replay: the repos, the hosts and what each pool offers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from app.capacity.sizing.ceiling import slots
from app.capacity.sizing.runners import size
from app.capacity.work import JobSeries, Work
from app.model.directory import (
    RUNNER_PERMISSION,
    Certainty,
    Coverage,
    Installation,
    Repo,
    RepoDirectory,
    RunnerGroup,
)
from app.model.host import HostReport, HostState, Platform
from app.model.job import Job, Run
from app.model.labels import Labels, fits
from app.model.runner import Runner
from app.planner.routing.matching import Catalog
from app.settings import Settings

_COLD = {"min": 0, "schedule": ()}


@dataclass(frozen=True)
class ReplayFleet:
    """What a replay starts from, besides the settings."""

    platforms: Mapping[str, Platform]  # by host
    startup: float
    kept: Sequence[tuple[str, Runner]] = ()  # persistent and adopted, each with its target's name


class Group(NamedTuple):
    """Queues that differ only in their repo."""

    labels: Labels
    pools: tuple[str, ...]  # that would start a runner for them, the best first


class Scenario:
    def __init__(self, work: Sequence[Work], settings: Settings, fleet: ReplayFleet) -> None:
        # A trace does not say what triggered a job, so no pool may refuse one for that.
        pools = {name: p.model_copy(update={"events": None}) for name, p in settings.pools.items()}
        self.settings = settings.model_copy(update={"autoscale": "live", "pools": pools})
        self.reports = {host: HostReport(fleet.platforms[host]) for host in settings.hosts}
        self.slots = slots(settings.hosts, settings)
        self.margin = max((pool.burst_min_jobs for pool in pools.values()), default=1)
        self.all_ephemeral = not fleet.kept and not any(p.persistent for p in pools.values())
        self.paced = {  # each with settings that hold it alone, and keep no runner warm
            name: self.settings.model_copy(update={"pools": {name: pool.model_copy(update=_COLD)}})
            for name, pool in pools.items()
            if pool.persistent or pool.pacing != "immediate"
        }
        self.group_of = cache(self._group_of)
        self._catalog = Catalog(self.settings, {h: HostState(r) for h, r in self.reports.items()})

        names = dict.fromkeys(job.repo for job in work)
        named = [repo for pool in pools.values() for repo in pool.named_repos]
        self.directory = _directory([*names, *(name for name, _ in fleet.kept), *named])
        ids = {repo.name.casefold(): repo.id for repo in self.directory.repos.values()}
        self.repo_ids = {name: ids[name.casefold()] for name in names}
        self.runs = {id: Run(id, id, "push", from_fork=False) for id in self.directory.repos}
        self.coverage = dict.fromkeys(self.directory.repos, Coverage(Certainty.COMPLETE, math.inf))
        self.groups = {
            (name, owner): RunnerGroup(
                1, name, False, frozenset(id for repo, id in ids.items() if pool.serves(repo))
            )
            for name, pool in pools.items()
            for owner in self.directory.installations
            if pool.scope == "org"
        }
        self._has_org_runners = bool(self.groups) or any(
            runner.target.scope == "org" for _, runner in fleet.kept
        )
        self.wants = self._wants(work)

    def _group_of(self, repo_id: int, labels: Labels) -> Group:
        name, candidates = self.directory.repos[repo_id].name, self._catalog.fitting(labels)
        return Group(
            labels, tuple(candidate.name for candidate in candidates if candidate.pool.serves(name))
        )

    def _wants(self, work: Sequence[Work]) -> dict[tuple[str, int], int]:
        """Persistent pools grow no further than these same jobs call for."""
        lines: dict[tuple[str, int], JobSeries] = defaultdict(JobSeries)
        for job in work:
            id = self.repo_ids[job.repo]
            for pool in self.group_of(id, job.labels).pools[:1]:
                if self.settings.pools[pool].persistent:
                    lines[pool, id].add(job.queued_at, job.duration, 0)
        sizings = {key: size(series, series.queued_at[-1], None) for key, series in lines.items()}
        return {key: sizing.want for key, sizing in sizings.items() if sizing and sizing.want}

    def repo_name(self, job: Job) -> str:
        return self.directory.repos[job.repo_id].name

    def runner_org(self, repo_id: int) -> int | None:
        """Its organization, in a fleet that registers any runner with one."""
        return self.directory.repos[repo_id].installation_id if self._has_org_runners else None

    def takes(self, runner: Runner, job: Job) -> bool:
        """Whether GitHub would give `job` to `runner`."""
        repo = self.directory.repos[job.repo_id]
        if runner.target not in repo.targets or not fits(job.labels, runner.labels):
            return False
        pool = self.settings.pools.get(runner.pool or "")
        return runner.target.scope == "repo" or pool is None or pool.serves(repo.name)


def _directory(names: Iterable[str]) -> RepoDirectory:
    """Private repos of organizations that have granted everything."""
    permissions = dict.fromkeys(RUNNER_PERMISSION.values(), "write")
    owners: dict[str, Installation] = {}
    repos: dict[str, Repo] = {}
    for name in names:
        account, slash, _ = name.partition("/")
        new = Installation(len(owners) + 1, account, permissions=permissions)
        owner = owners.setdefault(account.casefold(), new)
        if slash:
            repos.setdefault(name.casefold(), Repo(len(repos) + 1, name, owner.id))
    return RepoDirectory({o.id: o for o in owners.values()}, {r.id: r for r in repos.values()})
