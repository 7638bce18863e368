"""The one rule by which anything that GitHub says changes a job or a run.

Reports may be lost, repeated, late or stale. GitHub's `completed` is final, a webhook never moves
a job backwards, and a read cannot undo a change that it may have been too early to see.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from app.model.job import Feed, Job, Run, Status

REST_LAG = 10.0  # how far GitHub's API may trail its own webhooks
GATED = frozenset({Status.REQUESTED, Status.PENDING, Status.WAITING})
UNSTARTED = GATED | {Status.QUEUED}

_HOUR, _DAY = 3600, 86400
# GitHub's own limits, which it does not always enforce, and a margin.
LONGEST_JOB = 6 * _DAY
_LIFETIME = {Status.QUEUED: 25 * _HOUR, Status.IN_PROGRESS: LONGEST_JOB}
_GATED_LIFETIME = 36 * _DAY


class Presumed(StrEnum):
    """Conclusions of ours, for jobs whose end GitHub never reported. Evidence overturns them."""

    RUN_ENDED = "run_ended"
    EXPIRED = "expired"
    UNREACHABLE = "unreachable"  # it was deleted, or the App has lost its repo


PRESUMED = frozenset(Presumed)


class Recheck(Enum):
    """What has to be read by id to settle a disagreement."""

    JOB = auto()
    RUN = auto()


@dataclass(frozen=True, slots=True)
class Observation:
    """What one delivery or one read said."""

    feed: Feed
    jobs: Sequence[Job] = ()
    runs: Sequence[Run] = ()
    read_at: float = -math.inf  # monotonic, when the read began; a webhook may be of any age
    proven: bool = False  # the runs were read by id, not from a listing, which can be stale


def merge_run(stored: Run | None, seen: Run, lead: float, proven: bool) -> Run:
    """`lead` is how long after the last change of `stored` the read began."""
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
    """`lead` is how long after the last change of `stored` the read began."""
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
    """Whether `job`, the result of a merge, still leaves a question."""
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


def has_ended(run: Run, job: Job) -> bool:
    """Whether the job is open although its attempt is over."""
    return job.status is not Status.COMPLETED and _progress(run) > (job.run_attempt, False)


def is_stale(job: Job, run: Run | None, known_for: float, github_now: float) -> bool:
    """Older than GitHub allows. However old it looks, it first gets an hour to find a runner."""
    age = github_now - max(job.started_at or job.queued_at, run.updated_at if run else 0)
    return known_for > _HOUR and age > _LIFETIME.get(job.status, _GATED_LIFETIME)


def presume(job: Job, conclusion: Presumed, now: float) -> Job:
    """Close a job. Its run time is unknown, so history must not count it as one that ran."""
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
        queued_at = seen.started_at or now  # time behind a gate is not a wait for a runner
    labels = seen.labels or stored.labels
    attempt = max(seen.run_attempt, stored.run_attempt)  # older payloads leave it out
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
