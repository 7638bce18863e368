"""Waiting jobs, grouped so that every decision holds for a whole group."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from app.model.directory import Repo, Target
from app.model.job import Job, Status
from app.model.labels import Labels
from app.model.runner import Runner
from app.model.size import UNKNOWN, Profile, larger
from app.planner.result import Wait
from app.planner.routing.matching import PoolCandidate
from app.planner.routing.supply import Supply
from app.planner.routing.trust import Router
from app.planner.snapshot import Snapshot


@dataclass(slots=True, eq=False)
class JobGroup:
    """Jobs of one repo with the same labels, status and trust, oldest first."""

    repo: Repo
    labels: Labels
    target: Target  # where its first pool registers runners
    queued: bool  # rather than behind a gate
    jobs: list[Job]
    candidates: Sequence[PoolCandidate]  # of the pools that may serve them, best first
    refusal: Wait | None  # of a pool that matches, but may not
    fitting: Sequence[Runner]  # whatever their state or pool
    able: Sequence[Runner]  # those that could take one of its jobs, the least special first
    need: int = 0  # how many more runners it wants
    profile: Profile = UNKNOWN  # of the largest of them
    withheld: bool = False  # by GitHub
    answers: tuple[Wait, ...] = ()  # one for each job that has a runner coming
    blocked: Wait | None = None  # why the others have none

    @property
    def pool(self) -> str | None:
        if self.candidates:
            return self.candidates[0].name
        return self.refusal.pool if self.refusal else None

    @property
    def is_demand(self) -> bool:
        return self.queued and bool(self.candidates or self.refusal or self.fitting)

    @property
    def next_job(self) -> Job:
        return self.jobs[len(self.answers)]

    @property
    def reach(self) -> int:
        """Equal for groups that share their able runners, as an organization's often do."""
        return id(self.able)

    def answer(self, wait: Wait) -> None:
        self.answers += (wait,)
        self.need -= 1


def group_jobs(snapshot: Snapshot, router: Router, supply: Supply) -> list[JobGroup]:
    """In the order of their oldest jobs."""
    groups: dict[object, JobGroup] = {}
    runs, repos, sized = snapshot.runs, snapshot.directory.repos, bool(snapshot.profiles)
    running, queued = Status.IN_PROGRESS, Status.QUEUED
    for job in sorted(snapshot.jobs, key=attrgetter("queued_at")):
        if job.status is running:
            continue
        run, labels = runs.get(job.run_id), job.labels
        branch = job.branch if router.minds_branch(labels) else None
        key = (job.repo_id, labels, job.status, run and run.event, run and run.from_fork, branch)
        if (group := groups.get(key)) is None:
            repo = repos.get(job.repo_id) or Repo(job.repo_id, "?/?", None)
            candidates, refusal = router.candidates(repo, labels, run, branch)
            fitting = supply.fitting(repo, labels)
            able = fitting and supply.able(fitting, candidates)
            target = repo.target(candidates[0].scope if candidates else "repo")
            group = groups[key] = JobGroup(
                repo, labels, target, job.status is queued, [], candidates, refusal, fitting, able
            )
        if sized:
            profile = snapshot.profile_of(job)
            group.profile = larger(group.profile, profile) if group.jobs else profile
        group.jobs.append(job)
        group.need += group.queued
    return list(groups.values())
