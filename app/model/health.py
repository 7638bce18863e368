"""Describes how well webhooks and polling have worked since the daemon started."""

from dataclasses import dataclass, field
from enum import StrEnum

from app.model.job import Job
from app.model.problem import Problem


class ErrorCategory(StrEnum):
    """These are the topics of the problems that a failed call to the outside can report."""

    DOWN = "down"  # GitHub gives no usable answer.
    LIMITING = "limiting"  # A rate limit applies, or the quota is spent.
    CREDENTIALS = "credentials"
    PERMISSION = "permission"
    DATABASE_FULL = "database-full"
    DATABASE_DAMAGED = "database-damaged"
    DATABASE_LOST = "database-lost"  # The file was deleted or replaced while it was open.
    DATABASE = "database"  # The database failed in some other way.
    OTHER = "other"


class WebhookState(StrEnum):
    OFF = "off"  # There is no webhook secret, so polling is the only feed.
    UNPROVEN = "unproven"  # Nothing has arrived lately, and nothing was missed.
    HEALTHY = "healthy"
    LOSSY = "lossy"  # Deliveries arrive, but the poller finds jobs that they missed.
    QUIET = "quiet"  # Nothing arrives, while the poller keeps finding jobs.


@dataclass(frozen=True, slots=True)
class Projection:
    """What polling one installation costs, and how soon it finds a job. Times are seconds."""

    active_repos: int
    idle_repos: int
    interval: float  # A job in an active repo goes unnoticed for at most this long.
    idle_interval: float  # A job in an idle repo goes unnoticed for at most this long.
    stretched: bool  # Whether an interval is longer than its setting, to fit the budget.
    # This is polling's share of the hourly quota, or None if there is no limit.
    allowance: int | None
    steady_per_poll: int  # One poll of every repo takes this many requests, with the work now open.
    worst_per_poll: int  # One poll would take this many requests if every repo hit every cap.
    # This many requests are charged to the quota if nothing changes. A 304 is free.
    steady_per_hour: int
    # This many would be charged if every reply changed, and the budget would then slow polling.
    worst_per_hour: int
    # The poller looks for pushes to any repo this often, or never if this is None.
    push_interval: float | None = None
    brief_idle_polls: bool = False  # Whether most polls of idle repos read only the newest runs.


@dataclass(frozen=True, slots=True)
class HistoryProgress:
    repos: int = 0
    repos_done: int = 0
    fraction: float = 1.0  # This share of the wanted days has been fetched, over all the repos.


@dataclass(frozen=True, slots=True)
class UnstartedJobs:
    """Jobs of one account that failed in a row with no runner and no steps."""

    count: int
    since: float
    latest: Job
    # This is GitHub's reason for one of the failures, if the App may read it.
    annotation: str | None = None


@dataclass(slots=True)
class Health:
    webhooks: WebhookState = WebhookState.UNPROVEN
    last_delivery_at: float | None = None
    deliveries: int = 0  # These were correctly signed, and were stored.
    # These stored deliveries were of an unknown event, or lacked a field.
    unusable_deliveries: int = 0
    refused_deliveries: int = 0  # These were unsigned, malformed or too large.
    wrong_signatures: int = 0  # These refused deliveries claimed to come from GitHub.
    wrong_signatures_in_a_row: int = 0  # A good delivery or a new secret resets this count.
    wrong_signature_at: float | None = None
    failed_deliveries: int = 0  # GitHub's delivery log lists these as failed.
    poll_only_jobs: int = 0  # The poller found these new jobs, and no webhook announced them.
    # The keys are installation ids.
    projections: dict[int, Projection] = field(default_factory=dict)
    history: HistoryProgress = HistoryProgress()
    # The App lacks `contents: read` on these accounts, so it cannot read their schedules.
    cron_unreadable: list[str] = field(default_factory=list)
    # The keys are installation ids, and None stands for the list of installations itself. The error
    # of a repo's poll is in that repo's `Coverage`.
    listing_errors: dict[int | None, Problem] = field(default_factory=dict)
    # The keys are installation ids.
    unstarted: dict[int, UnstartedJobs] = field(default_factory=dict)
