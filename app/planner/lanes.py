"""Waiting jobs, grouped so that every decision holds for a whole group."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from app.model.job import Job, Status
from app.model.labels import Labels
from app.model.roster import Repo
from app.model.runner import Runner, State
from app.planner.matching import Offer
from app.planner.result import Wait
from app.planner.snapshot import Snapshot
from app.planner.supply import Supply
from app.planner.trust import Router


@dataclass(slots=True, eq=False)
class Lane:
    """Jobs of one repo with the same labels, status and trust, oldest first."""

    repo: Repo
    labels: Labels
    queued: bool  # rather than behind a gate
    jobs: list[Job]
    offers: Sequence[Offer]  # of the pools that may serve them, best first
    refusal: Wait | None  # of a pool that matches, but may not
    fitting: Sequence[Runner]  # whatever their state or pool
    need: int = 0  # how many more runners it wants
    held: bool = False  # by GitHub
    answers: tuple[Wait, ...] = ()  # one for each job that has a runner coming
    blocked: Wait | None = None  # why the others have none

    @property
    def pool(self) -> str | None:
        if self.offers:
            return self.offers[0].name
        return self.refusal.pool if self.refusal else None

    @property
    def is_demand(self) -> bool:
        return self.queued and bool(self.offers or self.refusal or self.fitting)

    @property
    def next_job(self) -> Job:
        return self.jobs[len(self.answers)]

    @property
    def reach(self) -> object:
        """Equal for lanes that have the same candidates."""
        return id(self.fitting), self.offers, self.held

    def answer(self, wait: Wait) -> None:
        self.answers += (wait,)
        self.need -= 1

    def candidates(self, supply: Supply) -> list[Runner]:
        """The runners that could take one of its jobs, the least special first."""
        pools = {None, *(offer.name for offer in self.offers)}
        able = (r for r in self.fitting if r.pool in pools and r.key in supply.ready)
        if self.held and not all(offer.pool.persistent for offer in self.offers):
            # Its group may be what holds the jobs, and a runner that stays is never replaced.
            able = (r for r in able if not (r.is_standing and r.target.scope == "org"))
        return sorted(able, key=lambda r: (len(r.labels), r.state is not State.IDLE))


def lanes_of(snapshot: Snapshot, router: Router, supply: Supply) -> list[Lane]:
    """In the order of their oldest jobs."""
    lanes: dict[object, Lane] = {}
    running, queued = Status.IN_PROGRESS, Status.QUEUED
    for job in sorted(snapshot.jobs, key=attrgetter("queued_at")):
        if job.status is running:
            continue
        run = snapshot.runs.get(job.run_id)
        key = (job.repo_id, job.labels, job.status, run and run.event, run and run.from_fork)
        if (lane := lanes.get(key)) is None:
            repo = snapshot.roster.repos.get(job.repo_id) or Repo(job.repo_id, "?/?", None)
            offers, refusal = router.offers(repo, job.labels, run)
            fitting = supply.fitting(repo, job.labels)
            lane = lanes[key] = Lane(
                repo, job.labels, job.status is queued, [], offers, refusal, fitting
            )
        lane.jobs.append(job)
        lane.need += lane.queued
    return list(lanes.values())
