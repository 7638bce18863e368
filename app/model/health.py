"""How well the two feeds are doing, since the daemon started."""

from dataclasses import dataclass, field
from enum import StrEnum

from app.model.job import Job
from app.model.problem import Problem


class ErrorKind(StrEnum):
    """These are the topics of the problems that a failed call to the outside can report."""

    DOWN = "down"  # GitHub gives no usable answer
    LIMITING = "limiting"  # a rate limit, or a spent quota
    CREDENTIALS = "credentials"
    PERMISSION = "permission"
    DATABASE_FULL = "database-full"
    DATABASE_DAMAGED = "database-damaged"
    DATABASE_LOST = "database-lost"  # deleted or replaced while it was open
    DATABASE = "database"  # any other failure of it
    OTHER = "other"


class WebhookState(StrEnum):
    OFF = "off"  # there is no secret, so polling is the only feed
    UNPROVEN = "unproven"  # nothing has arrived lately, and nothing was missed
    HEALTHY = "healthy"
    LOSSY = "lossy"  # deliveries arrive, but the poller finds jobs that they missed
    QUIET = "quiet"  # nothing arrives, while the poller keeps finding jobs


@dataclass(frozen=True, slots=True)
class Projection:
    """What polling one installation costs, and how soon it finds a job. Times are seconds."""

    active_repos: int
    idle_repos: int
    interval: float  # in force, and so the longest that an active repo's job goes unnoticed
    idle_interval: float  # the same for the other repos
    stretched: bool  # an interval is longer than asked, to fit the budget
    allowance: int | None  # polling's share of the hourly quota; None where there is no limit
    steady_per_poll: int  # requests for one poll of every repo, with the work now open
    worst_per_poll: int  # the same if every repo hit every cap
    steady_per_hour: int  # requests charged to the quota if nothing changes: 304s are free
    worst_per_hour: int  # the same if every reply changed; the budget then slows polling
    push_interval: float | None = None  # between looks for pushes to any repo; None while off
    brief_idle_polls: bool = False  # most polls of idle repos read only the newest runs


@dataclass(frozen=True, slots=True)
class HistoryProgress:
    repos: int = 0
    repos_done: int = 0
    fraction: float = 1.0  # of the days wanted, over all those repos


@dataclass(frozen=True, slots=True)
class UnstartedJobs:
    """Jobs of one account that failed in a row with no runner and no steps."""

    count: int
    since: float
    latest: Job
    annotation: str | None = None  # GitHub's reason for one of them, where the App may read it


@dataclass(slots=True)
class Health:
    webhooks: WebhookState = WebhookState.UNPROVEN
    last_delivery_at: float | None = None
    deliveries: int = 0  # correctly signed and stored
    unusable_deliveries: int = 0  # those among them that were unknown or lacked something
    refused_deliveries: int = 0  # unsigned, malformed or too large
    wrong_signatures: int = 0  # those among them that claimed to be GitHub's
    wrong_signatures_in_a_row: int = 0  # since the last good delivery, or a new secret
    wrong_signature_at: float | None = None
    failed_deliveries: int = 0  # by GitHub's delivery log
    poll_only_jobs: int = 0  # new jobs that no webhook announced
    projections: dict[int, Projection] = field(default_factory=dict)  # by installation id
    history: HistoryProgress = HistoryProgress()
    cron_unreadable: list[str] = field(default_factory=list)  # accounts without `contents: read`
    # By installation id, with None for the list of installations. A repo's is in its coverage.
    listing_errors: dict[int | None, Problem] = field(default_factory=dict)
    unstarted: dict[int, UnstartedJobs] = field(default_factory=dict)  # by installation id
