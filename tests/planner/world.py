"""A fleet and a GitHub small enough to reason about, around the real planner on a virtual clock."""

import copy
import itertools
from dataclasses import replace

from app.model.directory import (
    Certainty,
    Coverage,
    Installation,
    Repo,
    RepoDirectory,
    RunnerGroup,
    Target,
)
from app.model.host import HostReport, HostState, Reading
from app.model.job import Job, Run, Status
from app.model.labels import fits
from app.model.runner import Runner, State
from app.model.size import JobKind, Profile, smallest_of
from app.model.spec import Lifecycle, RunnerSpec
from app.planner import Snapshot, plan
from app.planner.estimates import estimate
from app.planner.snapshot import PlannerState
from app.settings import Settings
from tests.support.stable import merged

MONDAY = 1_767_571_200.0  # 2026-01-05, midnight UTC
HOUR, DAY = 3600, 86400
GB = 10**9
PERMISSIONS = {"administration": "write", "organization_self_hosted_runners": "write"}
ORG = Target("org", 1)
DEFAULTS = {
    "state_dir": "/state",
    "autoscale": "live",
    "hosts": {"local": {"root": "/runners", "trust_jobs": True, "ceiling": 4}},
    "pools": {"build": {"labels": ["build"]}},
}


class World:
    def __init__(self, **config):
        self.settings = Settings.model_validate(merged(DEFAULTS, config))
        self.now = MONDAY
        self.installation = Installation(1, "acme", permissions=PERMISSIONS)
        self.group = RunnerGroup(1, "Default", allows_public=False)
        self.repos, self.jobs, self.runs, self.runners = {}, {}, {}, {}
        self.hosts = {name: HostState() for name in self.settings.hosts}
        self.silent, self.certainty = set(), {}
        self.profiles, self.peaks, self.former_names = {}, {}, {}
        self.extra = {}  # any other field of the snapshot
        self.state = PlannerState()
        self.max_parallel = None
        self.offered = lambda jobs: jobs  # the order in which GitHub hands jobs out
        self.launched, self.retired, self.finished = [], [], []
        self._durations, self._ids = {}, itertools.count(1)

    def copy(self):
        twin = copy.copy(self)
        twin.runners, twin.launched, twin.retired = dict(self.runners), [], []
        return twin

    def repo(self, name="web", **fields):
        if name not in self.repos or fields:
            id = self.repos[name].id if name in self.repos else 100 + len(self.repos)
            self.repos[name] = replace(Repo(id, f"acme/{name}", 1), **fields)
        return self.repos[name]

    def target(self, name="web"):
        return Target("repo", self.repo(name).id)

    def queue(self, count=1, repo="web", labels=("build",), *, ago=0, lasts=60, **more):
        repo_id, run_id = self.repo(repo).id, next(self._ids)
        status = more.pop("status", Status.QUEUED)
        self.runs[run_id] = Run(run_id, repo_id, more.get("event", "push"), more.get("fork", False))
        ids = list(itertools.islice(self._ids, count))
        for id in ids:
            name, at, branch = more.get("name", "job"), self.now - ago, more.get("branch")
            job = Job(id, repo_id, run_id, name, tuple(labels), status, at, branch=branch)
            self.jobs[id] = replace(job, runner_name=more.get("runner_name"))
            self._durations[id] = lasts
        return self.jobs[ids[-1]]

    def learn(self, name, cpus, gigabytes, lasts=None, repo="web", labels=("build",)):
        memory, repo_id = gigabytes and int(gigabytes * GB), self.repo(repo).id
        self.profiles[JobKind(repo_id, None, name)] = Profile(
            cpus, memory, lasts, lasts, tuple(labels)
        )
        peaks = self.peaks.setdefault(repo_id, {})
        peaks[tuple(labels)] = max(memory or 0, peaks.get(tuple(labels), 0))

    def runner(self, state=State.IDLE, pool="build", repo="web", *, ago=0, host="local", **fields):
        config = self.settings.pools.get(pool)
        target = ORG if config and config.scope == "org" else self.target(repo)
        platform = self.hosts[host].report.platform
        labels = self.settings.labels_for(config, host, platform) if config else ()
        kind = Lifecycle(config.lifecycle) if config else Lifecycle.ADOPTED
        name, since = f"r{next(self._ids)}", self.now - ago
        spec = RunnerSpec(kind, fields.pop("target", target), fields.pop("labels", labels))
        runner = Runner(name, pool, host, spec, state, since, since)
        runner = replace(runner, **fields)
        self.runners[name] = runner
        return runner

    def report(self, host="local", reading=None, **fields):
        report = HostReport(reading=Reading(**reading or {}), **fields)
        self.hosts[host] = replace(self.hosts[host], report=report)

    def snapshot(self):
        repos = {repo.id: repo for repo in self.repos.values()}
        snapshot = Snapshot(
            now=self.now,
            directory=RepoDirectory({1: self.installation}, repos, self.former_names),
            hosts={
                name: replace(state, heartbeat_at=self.now - (90 if name in self.silent else 0))
                for name, state in self.hosts.items()
            },
            jobs=list(self.jobs.values()),
            runs=self.runs,
            coverage={
                repo.id: Coverage(self.certainty.get(name, Certainty.COMPLETE), self.now - 1)
                for name, repo in self.repos.items()
            },
            runners=list(self.runners.values()),
            state=self.state,
            profiles=self.profiles,
            peaks=self.peaks,
            smallest=smallest_of(self.profiles),
            runner_groups={(name, 1): self.group for name in self.settings.pools},
        )
        return replace(snapshot, **self.extra)

    def estimates(self):
        snapshot = self.snapshot()
        return estimate(snapshot, self.settings, plan(snapshot, self.settings))

    def plan(self):
        return plan(self.snapshot(), self.settings)

    def why(self, job):
        return self.plan().waits[job.id]

    def act(self):
        """Plan, and carry the plan out."""
        result = self.plan()
        self.state = result.state
        for pool, host, target, labels, _ in result.launches:
            kind, name = Lifecycle(self.settings.pools[pool].lifecycle), f"r{next(self._ids)}"
            spec = RunnerSpec(kind, target, labels)
            runner = Runner(name, pool, host, spec, State.STARTING, self.now, self.now)
            self.runners[name] = runner
            self.launched.append(runner)
        for runner, _ in result.retirements:
            self.retired.append(self.runners.pop(runner.name))
        return result

    def run(self, seconds, step=1, each=lambda: None):
        end = self.now + seconds
        while self.now < end:
            self.act()
            each()
            self.now += step
            for runner in list(self.runners.values()):
                self._move(runner)

    def running(self):
        return [job for job in self.jobs.values() if job.status is Status.IN_PROGRESS]

    def _move(self, runner):
        if runner.state is State.BUSY and runner.job_id in self.jobs:
            if self.now < runner.state_since + self._durations[runner.job_id]:
                return
            self.finished.append(self.jobs.pop(runner.job_id))
            if runner.kind is Lifecycle.EPHEMERAL:
                del self.runners[runner.name]
                return
        if runner.state in (State.STARTING, State.BUSY):
            runner = replace(runner, state=State.IDLE, state_since=self.now)
        self.runners[runner.name] = (
            self._take_a_job(runner) if runner.state is State.IDLE else runner
        )

    def _take_a_job(self, runner):
        if self.max_parallel is not None and len(self.running()) >= self.max_parallel:
            return runner
        for job in self.offered(list(self.jobs.values())):
            near = runner.target in (ORG, Target("repo", job.repo_id))
            if job.status is Status.QUEUED and near and fits(job.labels, runner.labels):
                self.jobs[job.id] = replace(job, status=Status.IN_PROGRESS, started_at=self.now)
                busy = {"state": State.BUSY, "state_since": self.now, "last_job_at": self.now}
                return replace(runner, job_id=job.id, **busy)
        return runner
