"""Waiting jobs, grouped so that every decision holds for a whole group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from app.model.directory import Repo, Target
from app.model.job import Job, Status
from app.model.labels import Labels
from app.model.runner import Runner
from app.planner.result import Wait
from app.planner.routing.matching import PoolCandidate
from app.planner.routing.supply import Reach, Supply
from app.planner.routing.trust import Router
from app.planner.snapshot import Snapshot


@dataclass(frozen=True, slots=True, eq=False)
class JobGroup:
    """Jobs of one repo with the same labels, status and trust, with the oldest first."""

    repo: Repo
    labels: Labels
    jobs: Sequence[Job]
    queued: bool  # This is False for jobs that wait behind an approval or a concurrency group.
    candidates: Sequence[PoolCandidate]  # These pools may serve the jobs. The best is first.
    # This refusal comes from a pool that matches the jobs, but may not serve them.
    refusal: Wait | None
    fitting: Sequence[Runner]  # These runners have the labels, whatever their state or pool.
    reach: Reach
    # These runners could take a job now. The runner with the fewest labels is first.
    able: Sequence[Runner]
    withheld: bool = False  # GitHub reports the jobs as queued, but does not hand them out.

    @property
    def runners_wanted(self) -> int:
        return 1 if self.withheld else len(self.jobs) if self.queued else 0

    @property
    def target(self) -> Target:
        """Return the repo or organization at which the group's best pool registers runners."""
        return self.repo.target(self.candidates[0].scope if self.candidates else "repo")

    @property
    def pool(self) -> str | None:
        if self.candidates:
            return self.candidates[0].name
        return self.refusal.pool if self.refusal else None

    @property
    def is_demand(self) -> bool:
        return self.queued and bool(self.candidates or self.refusal or self.fitting)


def group_jobs(snapshot: Snapshot, router: Router, supply: Supply) -> list[JobGroup]:
    """Return the groups in the order of their oldest jobs."""
    alike: dict[object, list[Job]] = defaultdict(list)
    waiting = (job for job in snapshot.jobs if job.status is not Status.IN_PROGRESS)
    for job in sorted(waiting, key=attrgetter("queued_at")):
        run = snapshot.runs.get(job.run_id)
        trust = run and run.event, run and run.from_fork, router.deciding_branch(job)
        alike[job.repo_id, job.labels, job.status, trust].append(job)
    return [_group(jobs, snapshot, router, supply) for jobs in alike.values()]


def _group(jobs: list[Job], snapshot: Snapshot, router: Router, supply: Supply) -> JobGroup:
    first, labels = jobs[0], jobs[0].labels
    repo = snapshot.directory.repos.get(first.repo_id) or Repo(first.repo_id, "?/?", None)
    run, branch = snapshot.runs.get(first.run_id), router.deciding_branch(first)
    candidates, refusal = router.candidates(repo, labels, run, branch)
    reach = supply.reach(repo, labels, candidates)
    fitting, able = supply.fitting(reach), supply.able(reach)
    queued = first.status is Status.QUEUED
    return JobGroup(repo, labels, jobs, queued, candidates, refusal, fitting, reach, able)
