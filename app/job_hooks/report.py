"""What the page and the API say about admission control. `dataclasses.asdict` makes it JSON."""

from dataclasses import dataclass

from app.store.admission import HookDecision


@dataclass(frozen=True, slots=True)
class HookCount:
    """Adopted and persistent runners. Ephemeral ones always have the hooks."""

    summary: str = "checking"
    runners: int | None = None  # None until counted
    installed: int | None = None
    need_restart: int | None = None  # of those installed


@dataclass(frozen=True, slots=True)
class HookedJob:
    """A job that is held, or that has a slot."""

    since: float
    runner: str
    repo: str
    run_id: str
    job: str  # its key in the workflow file
    job_id: int | None  # once GitHub has said which job it is
    name: str | None
    reason: str | None = None  # why it is held now
    place: int | None = None  # in its machine's line, while it is held
    expired: bool = False  # it still runs, but no longer counts


@dataclass(frozen=True, slots=True)
class AdmissionReport:
    mode: str
    limit: int
    by_size: bool  # more jobs than `limit` may run, if they fit
    hooks: HookCount
    waiting: list[HookedJob]  # next in line first
    running: list[HookedJob]
    outside_jobs: int  # in local containers: they count towards the limit, but take no slot
    problem: str | None
    # The rest covers the last 24 hours.
    held_s: float  # holds that go on are included
    counts: dict[str, int]  # by decision
    decisions: list[HookDecision]  # the newest, first; `counts` has them all
