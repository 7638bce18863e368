"""Jobs, which are the unit of demand, and the runs that they belong to."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from app.model.labels import Labels

FAILURES = ("failure", "timed_out")  # A job with one of these conclusions counts as failed.


class Status(StrEnum):
    REQUESTED = "requested"
    PENDING = "pending"
    WAITING = "waiting"
    QUEUED = "queued"
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"


class Feed(StrEnum):
    WEBHOOK = "webhook"
    POLL = "poll"
    HISTORY = "history"


class JobStep(NamedTuple):
    """One step of a job. GitHub gives its times in whole seconds."""

    name: str
    started_at: int | None
    completed_at: int | None
    conclusion: str | None


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    repo_id: int
    run_id: int
    name: str
    labels: Labels
    status: Status
    queued_at: float
    run_attempt: int = 1
    workflow: str | None = None
    branch: str | None = None
    conclusion: str | None = None
    started_at: float | None = None  # This is None until a runner has really taken the job.
    completed_at: float | None = None
    runner_name: str | None = None
    found_by: Feed = Feed.WEBHOOK
    # Whether GitHub failed the job with no runner and no steps. This is not stored.
    failed_unstarted: bool = field(default=False, compare=False)
    # Only a job as a feed reports it has steps. They are stored apart, and not kept in memory.
    steps: tuple[JobStep, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Run:
    """A workflow run, which tells what triggered its jobs and whose code they run."""

    id: int
    repo_id: int
    event: str
    from_fork: bool  # This is also true if the run may be from a fork. See `origin_unknown`.
    status: Status = Status.QUEUED
    attempt: int = 1
    updated_at: float = 0.0

    @property
    def origin_unknown(self) -> bool:
        """Whether the run counts as a fork's only because GitHub does not say what triggered it."""
        return self.from_fork and self.event == "workflow_run"


class StatusChange(NamedTuple):
    """One status of a job, when we learned it, and from which feed."""

    status: Status
    at: float
    feed: Feed


@dataclass(frozen=True, slots=True)
class CronLine:
    repo_id: int
    path: str  # This is the path of the workflow file.
    cron: str  # The expression is kept as it was written, so it may be invalid.
    timezone: str | None = None  # None means UTC.
    # Each job of the workflow has an entry, which is empty if its labels are an expression.
    runs_on: tuple[Labels, ...] = ()
