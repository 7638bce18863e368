"""Tracks runners that died during a job, which GitHub reports as running for many minutes more."""

from dataclasses import dataclass

from cachetools import FIFOCache

from app.model.job import Job, Status
from app.model.reason import Reason
from app.model.runner import Event, EventCode, Runner, State
from app.status.wording import describe

Place = tuple[str, str]  # The two names are a pool's and a host's.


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
        self.unsaved: dict[int, Death] = {}  # The key is a job's id.
        # These deaths have happened since a job last ended normally in the same pool and host.
        self.in_a_row: dict[Place, list[Death]] = {}
        # GitHub has not yet reported the end of these jobs.
        self.undecided: frozenset[int] = frozenset()

    def follow(self, runner: Runner, event: Event) -> None:
        reason = event.reason
        if reason.code == EventCode.DIED_IN_JOB:
            death = Death(event.at, runner.name, reason)
            self.by_job[reason.values["id"]] = self.unsaved[reason.values["id"]] = death
            self.in_a_row.setdefault(_place(runner), []).append(death)
            self.undecided |= {reason.values["id"]}
        # A forced removal is not the pool's fault, so it does not count towards `in_a_row`.
        elif reason.code == EventCode.FORCED_OUT and runner.running_job_id:
            death = Death(event.at, runner.name, reason)
            self.by_job[runner.running_job_id] = self.unsaved[runner.running_job_id] = death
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
            rows = {at: [d for d in row if d != death] for at, row in self.in_a_row.items()}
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
