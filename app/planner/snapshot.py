"""Everything that a plan depends on, the time included."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from app.model.directory import Coverage, ForkPolicy, RepoDirectory, RunnerGroup, Target
from app.model.host import HostState
from app.model.instance import Activity
from app.model.job import Job, Run
from app.model.labels import Labels
from app.model.reason import Reason
from app.model.runner import Runner
from app.model.size import UNKNOWN, JobKind, Peaks, Profile


class Backoff(NamedTuple):
    """Launches keep failing, so the next one waits."""

    failures: int
    failed_at: float
    until: float
    error: Reason
    output: str = ""  # the runner's last words
    since: float = 0.0  # when the first of the failed launches began

    def shifted(self, seconds: float) -> "Backoff":
        failed_at, until, since = (at + seconds for at in (self.failed_at, self.until, self.since))
        return self._replace(failed_at=failed_at, until=until, since=since)


class Withholding(NamedTuple):
    """Evidence that GitHub is not handing out one repo's jobs with one set of labels."""

    idle_since: float | None  # a fitting runner has idled beside them since then
    seen_at: float | None  # when that had last lasted long enough to count


class Warm(NamedTuple):
    """A forecast's request that a pool have this many runners for a target."""

    pool: str
    target: Target
    runners: int
    reason: Reason


class ForeignRunner(NamedTuple):
    """Registered on GitHub, and neither started nor adopted by us."""

    name: str
    labels: Labels
    online: bool
    busy: bool


@dataclass(frozen=True, slots=True)
class PlannerState:
    """What one plan leaves for the next."""

    served_at: Mapping[Target, float] = field(default_factory=dict)
    grown_at: Mapping[tuple[str, Target], float] = field(default_factory=dict)  # by paced pool
    swept_at: float | None = None  # the last action on a persistent pool
    withholdings: Mapping[tuple[int, Labels], Withholding] = field(
        default_factory=dict
    )  # by repo id

    def shifted(self, seconds: float) -> "PlannerState":
        """For a clock that has jumped. Withheld jobs are found again."""
        return PlannerState(
            served_at={target: at + seconds for target, at in self.served_at.items()},
            grown_at={key: at + seconds for key, at in self.grown_at.items()},
            swept_at=self.swept_at and self.swept_at + seconds,
        )


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    directory: RepoDirectory
    hosts: Mapping[str, HostState]
    jobs: Collection[Job] = ()  # unfinished
    runs: Mapping[int, Run] = field(default_factory=dict)
    coverage: Mapping[int, Coverage] = field(default_factory=dict)  # of watched repos, by id
    runners: Sequence[Runner] = ()
    activity: Mapping[str, Activity] = field(default_factory=dict)  # by runner key
    state: PlannerState = field(default_factory=PlannerState)
    # By pool and host, or by pool and target when it is GitHub that refuses.
    backoffs: Mapping[tuple[str, str | Target], Backoff] = field(default_factory=dict)
    # By org pool and installation id: the group, or why there is none. Absent until read.
    runner_groups: Mapping[tuple[str, int], RunnerGroup | Reason] = field(default_factory=dict)
    wants: Mapping[tuple[str, int], int] = field(default_factory=dict)  # by pool and repo id
    warm: Sequence[Warm] = ()
    profiles: Mapping[JobKind, Profile] = field(default_factory=dict)
    peaks: Peaks = field(default_factory=dict)  # of those profiles
    fork_policies: Mapping[int, ForkPolicy] = field(default_factory=dict)  # by repo id
    foreign_runners: Mapping[Target, Sequence[ForeignRunner]] = field(default_factory=dict)
    clock_skew: float = 0.0  # GitHub's time, which dates jobs, minus ours

    def profile_of(self, job: Job) -> Profile:
        kind: Any = job.repo_id, job.workflow, job.name  # equal to a JobKind, and quicker to make
        return self.profiles.get(kind, UNKNOWN)

    def queued_at(self, job: Job) -> float:
        """By our clock."""
        return job.queued_at - self.clock_skew
