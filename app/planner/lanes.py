"""Waiting jobs, grouped so that every decision holds for a whole group."""

from dataclasses import dataclass, field
from operator import attrgetter

from app.model.job import Job, Status
from app.model.labels import Labels
from app.model.roster import Repo
from app.planner.result import Wait
from app.planner.routes import Route, Router
from app.planner.snapshot import Snapshot

_OLDEST_FIRST = attrgetter("queued_at", "id")


@dataclass(slots=True, eq=False)
class Lane:
    """Jobs of one repo with the same labels, status and trust, oldest first."""

    repo: Repo
    labels: Labels
    status: Status
    jobs: list[Job]
    routes: list[Route]
    refusal: Wait | None  # of a pool that matches, but may not serve them
    held: bool = False  # by GitHub
    adopted: bool = False  # a hand-registered runner fits
    answers: list[Wait] = field(default_factory=list)  # one for each job that has a runner coming
    blocked: Wait | None = None  # why the others have none

    @property
    def pool(self) -> str | None:
        if self.routes:
            return self.routes[0].offer.name
        return self.refusal.pool if self.refusal else None

    @property
    def ours(self) -> bool:
        return bool(self.routes or self.refusal or self.adopted)

    @property
    def need(self) -> int:
        """How many more runners it wants."""
        if self.status is not Status.QUEUED:
            return 0
        return (1 if self.held else len(self.jobs)) - len(self.answers)

    @property
    def next_job(self) -> Job:
        return self.jobs[len(self.answers)]


def lanes_of(snapshot: Snapshot, router: Router) -> list[Lane]:
    """In the order of their oldest jobs."""
    lanes: dict[object, Lane] = {}
    waiting = (job for job in snapshot.jobs if job.status is not Status.IN_PROGRESS)
    for job in sorted(waiting, key=_OLDEST_FIRST):
        run = snapshot.runs.get(job.run_id)
        key = (job.repo_id, job.labels, job.status, run and run.event, run and run.from_fork)
        if lane := lanes.get(key):
            lane.jobs.append(job)
            continue
        repo = snapshot.roster.repos.get(job.repo_id) or Repo(job.repo_id, "?/?", None)
        routes, refusal = router.routes(repo, job.labels, run)
        lanes[key] = Lane(repo, job.labels, job.status, [job], routes, refusal)
    return list(lanes.values())
