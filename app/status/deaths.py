"""Runners that died in mid-job. GitHub goes on calling such a job running for many minutes."""

from dataclasses import dataclass

from cachetools import FIFOCache

from app.model.job import Job, Status
from app.model.reason import Reason
from app.model.runner import Event, EventCode, Runner, State
from app.status.wording import describe

Place = tuple[str, str]  # a pool and a host


@dataclass(frozen=True, slots=True)
class Death:
    at: float
    runner: str
    reason: Reason

    @property
    def sentence(self) -> str:
        if self.reason.code == EventCode.FORCED_OUT:
            return "Its runner was ended by force, at an operator's request."
        return f"Its runner died. {describe(self.reason.values['what'])}"


class Deaths:
    def __init__(self) -> None:
        self.by_job = FIFOCache[int, Death](1000)
        self.unsaved: dict[int, Death] = {}  # by job id
        self.in_a_row: dict[Place, list[Death]] = {}  # since a job last ended in good order there
        self.undecided: frozenset[int] = frozenset()  # The jobs whose end GitHub has yet to tell.

    def follow(self, runner: Runner, event: Event) -> None:
        reason = event.reason
        if reason.code == EventCode.DIED_IN_JOB:
            death = Death(event.at, runner.name, reason)
            self.by_job[reason.values["id"]] = self.unsaved[reason.values["id"]] = death
            self.in_a_row.setdefault(_place(runner), []).append(death)
            self.undecided |= {reason.values["id"]}
        elif reason.code == EventCode.FORCED_OUT and runner.running_job_id:  # no fault of its pool
            death = Death(event.at, runner.name, reason)
            self.by_job[runner.running_job_id] = self.unsaved[runner.running_job_id] = death
        elif reason.code == EventCode.EXITED and reason.values["exit_code"] == 0:
            self._job_ended(runner)

    def hear_of(self, job: Job) -> None:
        """A success withdraws the death. On a full disk, a runner cannot record a clean exit."""
        if job.status is not Status.COMPLETED:
            return
        self.undecided -= {job.id}
        death = self.by_job.get(job.id)
        if death and death.runner == job.runner_name and job.conclusion == "success":
            del self.by_job[job.id]
            rows = {at: [d for d in row if d != death] for at, row in self.in_a_row.items()}
            self.in_a_row = {at: row for at, row in rows.items() if row}

    def look_at(self, runner: Runner) -> None:
        """A persistent runner does not exit after its job."""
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
