"""The rule by which a report from GitHub changes a stored job or run.

Reports may be lost, repeated, late or stale. GitHub's `completed` is final, a webhook never moves a
job backwards, and a read cannot undo a change that it may have been too early to see.

Throughout, `lead` is how many seconds after the stored row's last change the read began. It is
negative for a read that began earlier, and minus infinity for a webhook. `proven` means that the
run was read by id.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from app.model.job import Feed, Job, JobStep, Run, Status

REST_LAG = 10.0  # GitHub's API may trail its own webhooks by this many seconds.
GATED = frozenset({Status.REQUESTED, Status.PENDING, Status.WAITING})
UNSTARTED = GATED | {Status.QUEUED}

_HOUR, _DAY = 3600, 86400
# These are GitHub's own time limits plus a margin. GitHub does not always enforce them.
LONGEST_JOB = 6 * _DAY
_LIFETIME = {Status.QUEUED: 25 * _HOUR, Status.IN_PROGRESS: LONGEST_JOB}
_GATED_LIFETIME = 36 * _DAY


class Presumed(StrEnum):
    """The conclusions that we give to jobs whose end GitHub never reported, until GitHub does."""

    RUN_ENDED = "run_ended"
    EXPIRED = "expired"
    UNREACHABLE = "unreachable"  # The job was deleted, or the App has lost its repo.


PRESUMED = frozenset(Presumed)


class Recheck(Enum):
    """What has to be read by id to settle a disagreement."""

    JOB = auto()
    RUN = auto()


@dataclass(frozen=True, slots=True)
class Observation:
    """The jobs and runs that one webhook delivery or one read of the API reported."""

    feed: Feed
    jobs: Sequence[Job] = ()
    runs: Sequence[Run] = ()
    # The read began at this monotonic time. A webhook keeps the default, since it may be of any
    # age.
    read_at: float = -math.inf
    proven: bool = False  # Whether the runs were read by id. A listing can be stale.


def merge_run(stored: Run | None, seen: Run, lead: float, proven: bool) -> Run:
    if stored is None:
        return seen
    behind = _progress(seen) < _progress(stored)
    if behind and not (proven and lead >= REST_LAG):
        return stored
    return replace(
        seen,
        from_fork=seen.from_fork or (stored.from_fork and lead < 0),
        updated_at=max(seen.updated_at, stored.updated_at),
    )


def merge_job(
    stored: Job | None, seen: Job, run: Run | None, lead: float, proven: bool, now: float
) -> Job:
    if stored is None:
        job = seen
    elif _supersedes(seen, stored, lead, proven):
        job = _moved(stored, seen, now)
    elif seen.status is stored.status is not Status.COMPLETED:
        job = _filled_in(stored, seen)
    else:
        job = stored
    if run and has_ended(run, job):
        return stored if stored and stored.conclusion else presume(job, Presumed.RUN_ENDED, now)
    return job


def recheck_after(
    stored: Job | None, seen: Job, job: Job, lead: float, proven: bool
) -> Recheck | None:
    """Return what must be read by id if `job`, the result of a merge, is still in doubt."""
    if seen.status is Status.COMPLETED:
        return None
    if job.conclusion == Presumed.RUN_ENDED:
        return None if proven else Recheck.RUN
    if job.conclusion == Presumed.UNREACHABLE:
        return Recheck.JOB
    if stored is None:
        return Recheck.JOB if not job.labels and job.found_by is Feed.WEBHOOK else None
    disagree = seen.status is not stored.status and {seen.status, stored.status} <= UNSTARTED
    return Recheck.JOB if disagree and lead < REST_LAG else None


def progress_of(steps: Sequence[JobStep]) -> int:
    """Return a number that grows as a job's steps begin and end, by which a stale list is told."""
    return sum((step.started_at is not None) + (step.conclusion is not None) for step in steps)


def has_ended(run: Run, job: Job) -> bool:
    """Return whether the job is still open although its attempt of the run is over."""
    return job.status is not Status.COMPLETED and _progress(run) > (job.run_attempt, False)


def is_stale(job: Job, run: Run | None, known_for: float, github_now: float) -> bool:
    """Return whether an open job is older than GitHub allows.

    However old a job looks, it gets an hour from when we learned of it to find a runner.
    """
    age = github_now - max(job.started_at or job.queued_at, run.updated_at if run else 0)
    return known_for > _HOUR and age > _LIFETIME.get(job.status, _GATED_LIFETIME)


def presume(job: Job, conclusion: Presumed, now: float) -> Job:
    """Close a job without a start time, so that history does not count its unknown run time."""
    return replace(
        job, status=Status.COMPLETED, conclusion=conclusion.value, started_at=None, completed_at=now
    )


def _progress(run: Run) -> tuple[int, bool]:
    return run.attempt, run.status is Status.COMPLETED


def _supersedes(seen: Job, stored: Job, lead: float, proven: bool) -> bool:
    if stored.status is Status.COMPLETED:
        return _overturns(seen, stored, lead, proven)
    if seen.status is stored.status:
        return False
    if seen.conclusion in PRESUMED:
        return lead >= 0
    if seen.status not in UNSTARTED:
        return True
    # GitHub queues a job again when its runner fails to pick it up.
    return lead >= (REST_LAG if stored.status is Status.IN_PROGRESS else 0)


def _overturns(seen: Job, stored: Job, lead: float, proven: bool) -> bool:
    if stored.conclusion not in PRESUMED or seen.conclusion in PRESUMED:
        return False
    if seen.status is Status.COMPLETED:
        return True
    if stored.conclusion == Presumed.EXPIRED:
        return seen.status is Status.IN_PROGRESS and stored.runner_name != seen.runner_name
    return lead >= 0 and (proven or stored.conclusion == Presumed.UNREACHABLE)


def _moved(stored: Job, seen: Job, now: float) -> Job:
    queued_at = stored.queued_at
    if stored.status in GATED and (seen.status is Status.QUEUED or seen.started_at):
        queued_at = seen.started_at or now  # Waiting for an approval is not waiting for a runner.
    labels = seen.labels or stored.labels
    attempt = max(seen.run_attempt, stored.run_attempt)  # Some payloads leave the attempt out.
    job, kept = seen, (labels, queued_at, attempt, stored.found_by)
    if kept != (seen.labels, seen.queued_at, seen.run_attempt, seen.found_by):
        job = replace(
            seen, labels=labels, queued_at=queued_at, run_attempt=attempt, found_by=stored.found_by
        )
    if seen.status is Status.COMPLETED and seen.conclusion not in PRESUMED:
        return _filled_in(job, stored)
    return job


def _filled_in(job: Job, other: Job) -> Job:
    details = (
        job.labels or other.labels,
        job.runner_name or other.runner_name,
        job.started_at or other.started_at,
    )
    if details == (job.labels, job.runner_name, job.started_at):
        return job
    return replace(job, labels=details[0], runner_name=details[1], started_at=details[2])
