"""Sorts unfinished jobs into waiting, running and lost, so that every page counts them alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from app.model.hold import Hold
from app.model.job import Job, Status
from app.model.merge import UNSTARTED
from app.model.reason import because
from app.planner.result import Cause, Wait
from app.status.deaths import StoredDeath

Standing = Literal["waiting", "running", "lost", "finished"]

_UNPLANNED = Wait(Cause.UNKNOWN, because("not-planned"))


@dataclass(slots=True)
class Waiting:
    """This sums up the jobs that wait for one cause."""

    jobs: int
    oldest: Job
    why: Wait  # This is why the oldest job waits.


@dataclass(frozen=True, slots=True)
class JobCounts:
    causes: Mapping[Cause, Waiting] = field(default_factory=dict)
    running: int = 0
    lost: int = 0

    @property
    def waiting(self) -> int:
        return sum(group.jobs for group in self.causes.values())


@dataclass(frozen=True, slots=True)
class JobStates:
    """Corrects GitHub, which calls a job running while a hook holds it or its runner is dead."""

    waits: Mapping[int, Wait]  # All three mappings are keyed by job id.
    holds: Mapping[int, Hold]
    deaths: Mapping[int, StoredDeath]

    def wait_of(self, job: Job) -> Wait | None:
        if job.status in UNSTARTED:
            return self.waits.get(job.id, _UNPLANNED)
        hold = self.holds.get(job.id) if job.status is Status.IN_PROGRESS else None
        return Wait(Cause.HELD, hold.reason) if hold else None

    def death_of(self, job: Job) -> StoredDeath | None:
        """Return the death of the job's runner, unless the job has since moved to another."""
        death = self.deaths.get(job.id)
        return death if death and death.runner == job.runner_name else None

    def standing_of(self, job: Job) -> Standing:
        if job.status is Status.COMPLETED:
            return "finished"
        return "waiting" if self.wait_of(job) else "lost" if self.death_of(job) else "running"

    def tally(self, jobs: Iterable[Job]) -> JobCounts:
        found: dict[Cause, Waiting] = {}
        running = lost = 0
        for job in jobs:
            if why := self.wait_of(job):
                if (group := found.get(why.cause)) is None:
                    group = found[why.cause] = Waiting(0, job, why)
                group.jobs += 1
                if job.queued_at < group.oldest.queued_at:
                    group.oldest, group.why = job, why
            elif self.death_of(job):
                lost += 1
            else:
                running += 1
        return JobCounts({cause: found[cause] for cause in Cause if cause in found}, running, lost)
