"""Everything that the problems and the verdict depend on, the time included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from app.github.budget import Quota
from app.model.health import ErrorReport, Health
from app.model.host import CutOff
from app.model.reason import Reason
from app.planner.result import HostLoad
from app.planner.snapshot import Snapshot
from app.settings import Settings
from app.settings.conflicts import NotInForce
from app.status.deaths import Death, Place
from app.status.doctor.finding import Finding
from app.status.queue import JobCounts
from app.status.shortages import Shortage


@dataclass(frozen=True)
class FormerHost:
    """A host that has been renamed, moved or removed, and of which something is left."""

    name: str
    problem: str | None  # This says why it cannot be cleaned up.
    runners: tuple[str, ...]


@dataclass(frozen=True)
class Situation:
    settings: Settings
    snapshot: Snapshot  # the latest plan's, with the time and the repos of this moment
    queue: JobCounts = field(default_factory=JobCounts)
    complete: bool = True  # the known queued jobs are all that there are
    loads: Mapping[str, HostLoad] = field(default_factory=dict)
    deaths: Mapping[Place, Sequence[Death]] = field(default_factory=dict)
    shortages: Sequence[Shortage] = ()  # the oldest first
    unfetched: Mapping[str, Reason] = field(default_factory=dict)  # runner packages, by host
    cut_offs: Sequence[CutOff] = ()
    former_hosts: Sequence[FormerHost] = ()
    twins_runner: str | None = None  # Another daemon with this installation's id started it.
    unadopted: Sequence[Reason] = ()  # runner folders
    hooks_problem: str | None = None
    has_app: bool = True
    feeds: Health = field(default_factory=Health)
    github_errors: Mapping[int | None, ErrorReport] = field(default_factory=dict)
    quotas: Mapping[int, Quota] = field(default_factory=dict)
    is_outdated: bool = False  # Another version has been installed since the daemon started.
    stalled: Sequence[str] = ()
    database_error: ErrorReport | None = None
    not_in_force: Sequence[NotInForce] = ()
    findings: Sequence[Finding] | None = ()  # of the doctor's latest round; None before the first
    alert_errors: Mapping[str, ErrorReport] = field(default_factory=dict)  # by receiver

    @property
    def now(self) -> float:
        return self.snapshot.now
