"""Finds jobs that no runner will take unless a person acts, and jobs that have waited too long."""

from collections.abc import Iterator

from app.model.problem import Problem, severity
from app.model.units import duration_text
from app.planner.result import Cause
from app.status.causes import CAUSES, jobs_wait
from app.status.situation import Situation
from app.status.wording import describe, next_step

GRACE = 60.0  # In this time, somebody else's runner may take a job that ours cannot.

_NOT_FOR_US = (Cause.GATED, Cause.GITHUB_HOSTED)


def problems(situation: Situation, explained: bool) -> Iterator[Problem]:
    """`explained` means that an error which keeps jobs waiting is already on the list."""
    wait_over, repos = situation.settings.alerts.wait_over, situation.snapshot.directory.repos
    for cause, group in situation.queue.causes.items():
        level, job = CAUSES[cause].level, group.oldest
        patience = wait_over
        if (level == "warn" and cause is not Cause.NOT_LIVE) or (level == "bad" and not explained):
            patience = min(GRACE, wait_over)
        queued_at = situation.snapshot.queued_at(job)
        waited = situation.now - queued_at
        if cause in _NOT_FOR_US or waited < patience:
            continue
        repo = f" in {repos[job.repo_id].name}" if job.repo_id in repos else ""
        yield Problem(
            severity(level == "bad"),
            "queue",
            cause,
            jobs_wait(group.jobs, cause),
            next_step(group.why.reason),
            f"/queue?cause={cause}",
            f"{job.name}{repo} has waited {duration_text(waited, 1)}. {describe(group.why.reason)}",
            since=queued_at + patience,
            overdue=waited >= wait_over,
        )
