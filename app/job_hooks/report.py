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
class Occupant:
    """A job that is held, or that has a slot."""

    since: float
    runner: str
    repo: str
    run_id: str
    job: str


@dataclass(frozen=True, slots=True)
class AdmissionReport:
    mode: str
    limit: int
    hooks: HookCount
    waiting: list[Occupant]  # next in line first
    running: list[Occupant]
    outside_jobs: int  # in local containers: they count towards the limit, but take no slot
    problem: str | None
    # The rest covers the last 24 hours.
    held_s: float
    counts: dict[str, int]  # by decision
    decisions: list[HookDecision]  # the newest, first; `counts` has them all
