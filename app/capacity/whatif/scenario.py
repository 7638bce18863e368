"""The world that a what-if replay starts from, made up from a list of jobs and the settings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from app.capacity.forecast.schedules import BusyRepos, busy_repos, scheduled_warmth, warms_busiest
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
from app.model.labels import Labels
from app.model.runner import Runner, State
from app.model.size import JobKind, Profile, kind_of
from app.model.spec import RunnerSpec
from app.planner.routing.matching import Catalog
from app.planner.snapshot import Snapshot, Warm
from app.settings import Settings

_Series = Mapping[tuple[str, int], JobSeries]  # The key is a pool and a repo's id.


@dataclass(frozen=True)
class ReplayFleet:
    """What a replay starts from, besides the settings."""

    reports: Mapping[str, HostReport]  # The key is a host's name.
    startup: float
    # These are the persistent and adopted runners, each with the name of its target.
    kept: Sequence[tuple[str, Runner]] = ()


class Scenario:
    def __init__(self, work: Sequence[TraceJob], settings: Settings, fleet: ReplayFleet) -> None:
        # A trace does not say what triggered a job, so no pool may refuse a job for that.
        pools = {name: p.model_copy(update={"events": None}) for name, p in settings.pools.items()}
        self.settings = settings.model_copy(update={"autoscale": "live", "pools": pools})
        names = dict.fromkeys(job.repo for job in work)
        named = [repo for pool in pools.values() for repo in pool.named_repos]
        self._directory = _directory([*names, *(name for name, _ in fleet.kept), *named])
        ids = {repo.name.casefold(): repo.id for repo in self._directory.repos.values()}
        self._repo_ids = {name: ids[name.casefold()] for name in names}

        now = work[0].queued_at if work else 0.0
        hosts = {name: HostState(report, math.inf) for name, report in fleet.reports.items()}
        series = self._series(work, Catalog(self.settings, hosts))
        self._busy_repos = self._busiest(series)
        self.start = Snapshot(
            now,
            self._directory,
            hosts,
            runs={id: Run(id, id, "push", from_fork=False) for id in ids.values()},
            coverage=dict.fromkeys(ids.values(), Coverage(Certainty.COMPLETE, math.inf)),
            runners=list(self._idle_copies(fleet.kept, now)),
            runner_groups=self._runner_groups(ids),
            wants=self._wants(series),
            profiles=self._profiles(work),
        )

    def queued(self, id: int, job: TraceJob) -> Job:
        """Jobs of one name that a trace gives different sizes are taken to be different jobs."""
        repo, name = self._repo_ids[job.repo], f"{job.name} {job.cpus} {job.memory}"
        return Job(
            id, repo, repo, name, job.labels, Status.QUEUED, job.queued_at, workflow=job.workflow
        )

    def warm_at(self, now: float) -> list[Warm]:
        return list(scheduled_warmth(self._busy_repos, self._directory, self.settings, now))

    def _idle_copies(self, kept: Sequence[tuple[str, Runner]], now: float) -> Iterator[Runner]:
        for number, (target_name, runner) in enumerate(kept):
            target = self._directory.target_named(target_name)
            if target and runner.host in self.settings.hosts:
                spec = RunnerSpec(runner.kind, target, runner.labels)
                yield Runner(f"kept-{number}", runner.pool, runner.host, spec, State.IDLE, now, now)

    def _runner_groups(self, ids: Mapping[str, int]) -> dict[tuple[str, int], RunnerGroup]:
        groups = {
            name: RunnerGroup(1, name, False, frozenset(ids[r] for r in ids if pool.serves(r)))
            for name, pool in self.settings.pools.items()
            if pool.scope == "org"
        }
        owners = self._directory.installations
        return {(name, owner): group for name, group in groups.items() for owner in owners}

    def _profiles(self, work: Sequence[TraceJob]) -> dict[JobKind, Profile]:
        if not any(job.cpus or job.memory for job in work):
            return {}
        alike: dict[JobKind, list[TraceJob]] = defaultdict(list)
        for job in work:
            alike[kind_of(self.queued(0, job))].append(job)
        profiles = {}
        for kind, jobs in alike.items():
            durations = sorted(job.duration for job in jobs)
            times = percentile(durations, 50), percentile(durations, 90)
            profiles[kind] = Profile(jobs[0].cpus, jobs[0].memory, *times)
        return profiles

    def _series(self, work: Sequence[TraceJob], catalog: Catalog) -> _Series:
        @cache
        def best_pool(repo: str, labels: Labels) -> str | None:
            return next((c.name for c in catalog.fitting(labels) if c.pool.serves(repo)), None)

        series: dict[tuple[str, int], JobSeries] = defaultdict(JobSeries)
        for job in work:
            if pool := best_pool(job.repo, job.labels):
                series[pool, self._repo_ids[job.repo]].add(job.queued_at, job.duration, 0)
        return series

    def _wants(self, series: _Series) -> dict[tuple[str, int], int]:
        """Persistent pools grow no further than these same jobs call for."""
        sizings = {
            key: size(jobs, jobs.queued_at[-1], None)
            for key, jobs in series.items()
            if self.settings.pools[key[0]].persistent
        }
        return {key: sizing.want for key, sizing in sizings.items() if sizing and sizing.want}

    def _busiest(self, series: _Series) -> BusyRepos:
        return {
            name: busy_repos(
                {id: hourly_peaks(jobs.spans()) for (of, id), jobs in series.items() if of == name},
                pool,
            )
            for name, pool in self.settings.pools.items()
            if warms_busiest(pool)
        }


def _directory(names: Iterable[str]) -> RepoDirectory:
    """Make each repo a private one, in an organization that has granted every permission."""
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
