"""Tracks runners that died during a job, which GitHub reports as running for many minutes more."""

from dataclasses import dataclass
from typing import NamedTuple

from cachetools import FIFOCache

from app.model.job import Job, Status
from app.model.reason import Reason
from app.model.runner import Event, EventCode, Runner, State
from app.status.wording import describe

Place = tuple[str, str]  # The two names are a pool's and a host's.
_FORCED_OUT = "Its runner was ended by force, at an operator's request."


@dataclass(frozen=True, slots=True)
class Death:
    at: float
    runner: str
    reason: Reason


class StoredDeath(NamedTuple):
    """A death as it is kept with its job."""

    runner: str
    sentence: str


class Deaths:
    def __init__(self) -> None:
        self.by_job = FIFOCache[int, StoredDeath](1000)
        self.unsaved: dict[int, StoredDeath] = {}  # The key is a job's id.
        # These deaths have happened since a job last ended normally in the same pool and host.
        self.in_a_row: dict[Place, list[Death]] = {}
        # GitHub has not yet reported the end of these jobs.
        self.undecided: frozenset[int] = frozenset()

    def follow(self, runner: Runner, event: Event) -> None:
        reason = event.reason
        if reason.code == EventCode.DIED_IN_JOB:
            died = StoredDeath(runner.name, f"Its runner died. {describe(reason.values['what'])}")
            self.by_job[reason.values["id"]] = self.unsaved[reason.values["id"]] = died
            death = Death(event.at, runner.name, reason)
            self.in_a_row.setdefault(_place(runner), []).append(death)
            self.undecided |= {reason.values["id"]}
        # A forced removal is not the pool's fault, so it does not count towards `in_a_row`.
        elif reason.code == EventCode.FORCED_OUT and runner.running_job_id:
            died = StoredDeath(runner.name, _FORCED_OUT)
            self.by_job[runner.running_job_id] = self.unsaved[runner.running_job_id] = died
        elif reason.code == EventCode.EXITED and reason.values["exit_code"] == 0:
            self._job_ended(runner)

    def hear_of(self, job: Job) -> None:
        """Withdraw a death if the job succeeded.

        On a full disk, a clean exit looks like a death.
        """
        if job.status is not Status.COMPLETED:
            return
        self.undecided -= {job.id}
        death = self.by_job.get(job.id)
        if death and death.runner == job.runner_name and job.conclusion == "success":
            del self.by_job[job.id]
            rows = {
                at: [each for each in row if each.reason.values["id"] != job.id]
                for at, row in self.in_a_row.items()
            }
            self.in_a_row = {at: row for at, row in rows.items() if row}

    def look_at(self, runner: Runner) -> None:
        """Count an idle runner's job as a normal end, since persistent runners never exit."""
        if runner.state is State.IDLE and runner.job_id not in self.by_job:
            self._job_ended(runner)

    def forget_before(self, time: float) -> None:
        self.in_a_row = {at: row for at, row in self.in_a_row.items() if row[-1].at >= time}

    def _job_ended(self, runner: Runner) -> None:
        row = self.in_a_row.get(_place(runner))
        if row and (runner.last_job_at or 0) > row[-1].at:
            del self.in_a_row[_place(runner)]


def _place(runner: Runner) -> Place:
    return runner.pool or "", runner.host
