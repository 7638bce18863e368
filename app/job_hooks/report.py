"""What the page and the API say about admission control. `dataclasses.asdict` makes it JSON."""

from dataclasses import dataclass

from app.store.admission import HookDecision


@dataclass(frozen=True, slots=True)
class HookCount:
    """Counts the adopted and persistent runners that have the hooks. Ephemeral ones always do."""

    summary: str = "checking"
    runners: int | None = None  # This is None until the runners have been counted.
    installed: int | None = None
    # This many runners have the hooks installed, but need a restart to use them.
    need_restart: int | None = None


@dataclass(frozen=True, slots=True)
class HookedJob:
    """A job that is held, or that has a slot."""

    since: float
    runner: str
    repo: str
    run_id: str
    job: str  # This is the job's key in the workflow file.
    job_id: int | None  # This is None until the hook's log line is matched to a job on GitHub.
    name: str | None
    reason: str | None = None  # This says why the job is held now.
    place: int | None = None  # This is a held job's position in its machine's line.
    expired: bool = False  # An expired job still runs, but no longer counts towards the limits.


@dataclass(frozen=True, slots=True)
class AdmissionReport:
    mode: str
    limit: int
    by_size: bool  # If this is true, more jobs than `limit` may run, as long as their sizes fit.
    hooks: HookCount
    waiting: list[HookedJob]  # The next job in line comes first.
    running: list[HookedJob]
    outside_jobs: int  # Jobs in local containers count towards the limit, but take no slot.
    problem: str | None
    # The remaining fields cover the last 24 hours.
    held_s: float  # This includes the time of jobs that are still held.
    counts: dict[str, int]  # This counts every decision, by its name.
    decisions: list[HookDecision]  # Only the latest decisions are listed, with the newest first.
