"""What stays the same throughout a replay: the repos, the hosts and what each pool offers."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from app.capacity.forecast.schedules import BusyRepos, busy_repos, warms_busiest
from app.capacity.series import JobSeries, TraceJob, hourly_peaks, percentile
from app.capacity.sizing.runners import size
from app.model.directory import (
    RUNNER_PERMISSION,
    Certainty,
    Coverage,
    Installation,
    Repo,
    RepoDirectory,
    RunnerGroup,
)
from app.model.host import HostReport, HostState
from app.model.job import Job, Run, Status
from app.model.labels import Labels, fits
from app.model.runner import Runner
from app.model.size import JobKind, Profile, kind_of
from app.planner.limits.gate import headroom
from app.planner.routing.matching import Catalog
from app.planner.snapshot import Snapshot
from app.settings import Settings

_COLD = {"min": 0, "schedule": ()}


@dataclass(frozen=True)
class ReplayFleet:
    """What a replay starts from, besides the settings."""

    reports: Mapping[str, HostReport]  # by host
    startup: float
    kept: Sequence[tuple[str, Runner]] = ()  # persistent and adopted, each with its target's name


class QueueKind(NamedTuple):
    """Queues that differ only in their repo."""

    labels: Labels
    pools: tuple[str, ...]  # that would start a runner for them, the best first


class Scenario:
    def __init__(self, work: Sequence[TraceJob], settings: Settings, fleet: ReplayFleet) -> None:
        # A trace does not say what triggered a job, so no pool may refuse one for that.
        pools = {name: p.model_copy(update={"events": None}) for name, p in settings.pools.items()}
        self.settings = settings.model_copy(update={"autoscale": "live", "pools": pools})
        self.reports = fleet.reports
        self.is_sized = any(job.cpus or job.memory for job in work)
        bursts = (pool.burst_min_jobs for pool in pools.values() if pool.pacing == "burst")
        self.margin = max(bursts, default=1)
        self.all_ephemeral = not fleet.kept and not any(p.persistent for p in pools.values())
        self.keeps_warm = any(pool.min or pool.schedule for pool in pools.values())
        self.paced = {  # each with settings that hold it alone, and keep no runner warm
            name: self.settings.model_copy(update={"pools": {name: pool.model_copy(update=_COLD)}})
            for name, pool in pools.items()
            if pool.persistent or pool.pacing != "immediate"
        }
        self.kind_of_queue = cache(self._kind_of_queue)
        hosts = {name: HostState(report) for name, report in self.reports.items()}
        self._catalog = Catalog(self.settings, hosts)
        self.slots = self._most_runners(hosts)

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
        series = self._series(work)
        self.wants, self.busy_repos = self._wants(series), self._busy_repos(series)
        self.profiles = self._profiles(work) if self.is_sized else {}

    def queued(self, id: int, job: TraceJob) -> Job:
        """Jobs of one name that a trace gives different sizes are of different kinds."""
        repo_id, name = self.repo_ids[job.repo], f"{job.name} {job.cpus} {job.memory}"
        return Job(
            id,
            repo_id,
            repo_id,
            name,
            job.labels,
            Status.QUEUED,
            job.queued_at,
            workflow=job.workflow,
        )

    def _profiles(self, work: Sequence[TraceJob]) -> dict[JobKind, Profile]:
        kinds: dict[JobKind, list[TraceJob]] = defaultdict(list)
        for job in work:
            kinds[kind_of(self.queued(0, job))].append(job)
        profiles = {}
        for kind, jobs in kinds.items():
            durations = sorted(job.duration for job in jobs)
            times = percentile(durations, 50), percentile(durations, 90)
            profiles[kind] = Profile(jobs[0].cpus, jobs[0].memory, *times)
        return profiles

    def _most_runners(self, states: Mapping[str, HostState]) -> int:
        """No plan has more ephemeral runners than this at once."""
        hosts = self.settings.hosts
        by_size = (
            self.is_sized
            or any(pool.cpus or pool.memory for pool in self.settings.pools.values())
            or any(host.build.cpus or host.build.memory for host in hosts.values())
        )
        loads = headroom(Snapshot(0, RepoDirectory(), states), self.settings)
        return sum(
            min(host.max_runners, (host.ceiling if by_size else loads[name].ceiling) or sys.maxsize)
            for name, host in hosts.items()
        )

    def _kind_of_queue(self, repo_id: int, labels: Labels) -> QueueKind:
        name, candidates = self.directory.repos[repo_id].name, self._catalog.fitting(labels)
        return QueueKind(
            labels, tuple(candidate.name for candidate in candidates if candidate.pool.serves(name))
        )

    def _series(self, work: Sequence[TraceJob]) -> dict[tuple[str, int], JobSeries]:
        """By pool and repo id."""
        series: dict[tuple[str, int], JobSeries] = defaultdict(JobSeries)
        for job in work:
            id = self.repo_ids[job.repo]
            for pool in self.kind_of_queue(id, job.labels).pools[:1]:
                series[pool, id].add(job.queued_at, job.duration, 0)
        return series

    def _wants(self, series: Mapping[tuple[str, int], JobSeries]) -> dict[tuple[str, int], int]:
        """Persistent pools grow no further than these same jobs call for."""
        sizings = {
            key: size(jobs, jobs.queued_at[-1], None)
            for key, jobs in series.items()
            if self.settings.pools[key[0]].persistent
        }
        return {key: sizing.want for key, sizing in sizings.items() if sizing and sizing.want}

    def _busy_repos(self, series: Mapping[tuple[str, int], JobSeries]) -> BusyRepos:
        return {
            name: busy_repos(
                {id: hourly_peaks(jobs.spans()) for (of, id), jobs in series.items() if of == name},
                pool,
            )
            for name, pool in self.settings.pools.items()
            if warms_busiest(pool)
        }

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
