"""Tracks recent jobs that ran out of memory or had too many processes."""

from collections.abc import Callable
from dataclasses import dataclass

from app.model.instance import Incident
from app.model.job import Job
from app.planner.snapshot import Snapshot

# An idle runner keeps reporting its last job. A report that is first seen this many seconds after
# the job's end is ignored.
LATE = 60.0


@dataclass(frozen=True, slots=True)
class Shortage:
    at: float
    host: str
    runner: str
    job: Job | None  # This is None until GitHub has said which job the runner took.
    # This is None if all that is known is that the job ran out of memory.
    incident: Incident | None


class Shortages:
    def __init__(self, job_on: Callable[[str], Job | None]) -> None:
        """`job_on` gives the latest job of the runner with a given name."""
        self._job_on = job_on
        # The key is the runner's key and the time at which its job started.
        self.recent: dict[tuple[str, float | None], Shortage] = {}

    def follow(self, snapshot: Snapshot) -> None:
        for runner in snapshot.runners:
            used = snapshot.activity.get(runner.key)
            if not used or not (used.incident or used.out_of_memory):
                continue
            key = runner.key, runner.last_job_at
            if known := self.recent.get(key):
                at, job = known.at, known.job
            elif runner.job_ended_at is None or snapshot.now - runner.job_ended_at < LATE:
                at, job = snapshot.now, None
            else:
                continue
            job = job or self._job_on(runner.name)
            self.recent[key] = Shortage(at, runner.host, runner.name, job, used.incident)

    def forget_before(self, time: float) -> None:
        self.recent = {key: each for key, each in self.recent.items() if each.at >= time}
