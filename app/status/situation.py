"""Holds everything that the problems and the verdict depend on, including the time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from app.github.budget import Quota
from app.model.health import Health
from app.model.host import CutOff
from app.model.problem import CheckResult, Problem
from app.model.reason import Reason
from app.planner.result import HostSummary
from app.planner.snapshot import Snapshot
from app.settings import Settings
from app.status.deaths import Death, Place
from app.status.queue import JobCounts
from app.status.shortages import Shortage

UNPLACED: Final = "unplaced"  # A runner's folder names a repo that the App does not know.


@dataclass(frozen=True)
class FormerHost:
    """This host was renamed, moved or removed, and it still has runners or files of ours."""

    name: str
    problem: str | None  # This says why it cannot be cleaned up.
    runners: tuple[str, ...]


@dataclass(frozen=True)
class Situation:
    settings: Settings
    snapshot: Snapshot  # This is the latest plan's snapshot, with the current time and repos.
    queue: JobCounts = field(default_factory=JobCounts)
    complete: bool = True  # This is false if GitHub may have queued jobs that we do not know of.
    loads: Mapping[str, HostSummary] = field(default_factory=dict)
    deaths: Mapping[Place, Sequence[Death]] = field(default_factory=dict)
    shortages: Sequence[Shortage] = ()  # The oldest comes first.
    # For each host whose runner package could not be fetched, this says why.
    unfetched: Mapping[str, Reason] = field(default_factory=dict)
    cut_offs: Sequence[CutOff] = ()
    former_hosts: Sequence[FormerHost] = ()
    twins_runner: str | None = None  # Another daemon with our installation id started this runner.
    unadopted: Sequence[Reason] = ()  # Each says why a runner's folder cannot be adopted.
    hooks_problem: str | None = None
    has_app: bool = True
    feeds: Health = field(default_factory=Health)
    github_errors: Mapping[int | None, Problem] = field(default_factory=dict)
    quotas: Mapping[int, Quota] = field(default_factory=dict)
    is_outdated: bool = False  # Another version has been installed since the daemon started.
    stalled: Sequence[str] = ()
    database_error: Problem | None = None
    not_in_force: Sequence[Problem] = ()
    doctor_results: Sequence[CheckResult] | None = ()  # This is None before the first round.
    alert_errors: Mapping[str, Problem] = field(default_factory=dict)  # The key is a receiver's id.

    @property
    def now(self) -> float:
        return self.snapshot.now
