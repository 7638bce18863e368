"""Everything that a plan depends on, the time included."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from app.model.directory import Coverage, ForkPolicy, RepoDirectory, RunnerGroup, Target
from app.model.host import HostState
from app.model.instance import Activity
from app.model.job import Job, Run
from app.model.labels import Labels
from app.model.reason import Reason
from app.model.runner import Runner
from app.model.size import UNKNOWN, JobKind, Peaks, Profile, Smallest, kind_of


class Backoff(NamedTuple):
    """The pause that a pool makes after its launches have failed."""

    failures: int
    failed_at: float
    until: float
    error: Reason
    output: str = ""  # These are the last lines that the runner printed.
    since: float = 0.0  # The first of the failed launches began then.

    def shifted(self, seconds: float) -> "Backoff":
        failed_at, until, since = (at + seconds for at in (self.failed_at, self.until, self.since))
        return self._replace(failed_at=failed_at, until=until, since=since)


class Withholding(NamedTuple):
    """Evidence that GitHub is not handing out one repo's jobs with one set of labels."""

    idle_since: float | None  # A fitting runner has idled beside the jobs since then.
    # This is the last time at which a runner had idled long enough to show that jobs are withheld.
    seen_at: float | None


class Warm(NamedTuple):
    """A forecast's request that a pool have this many runners for a target."""

    pool: str
    target: Target
    runners: int
    reason: Reason


class ForeignRunner(NamedTuple):
    """A runner that is registered on GitHub, and that we neither started nor adopted."""

    name: str
    labels: Labels
    online: bool
    busy: bool


@dataclass(frozen=True, slots=True)
class PlannerState:
    """What one plan leaves for the next."""

    served_at: Mapping[Target, float] = field(default_factory=dict)
    # This is when each paced pool last added a runner for each target.
    grown_at: Mapping[tuple[str, Target], float] = field(default_factory=dict)
    swept_at: float | None = None  # A persistent pool last gained or lost a runner then.
    # The key is a repo's id and the labels of its jobs.
    withholdings: Mapping[tuple[int, Labels], Withholding] = field(default_factory=dict)

    def shifted(self, seconds: float) -> "PlannerState":
        """Follow a clock that has jumped. Withheld jobs are forgotten, and will be found again."""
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
    jobs: Collection[Job] = ()  # Only unfinished jobs are listed.
    runs: Mapping[int, Run] = field(default_factory=dict)
    # The key is a watched repo's id.
    coverage: Mapping[int, Coverage] = field(default_factory=dict)
    runners: Sequence[Runner] = ()
    activity: Mapping[str, Activity] = field(default_factory=dict)  # The key is a runner's key.
    state: PlannerState = field(default_factory=PlannerState)
    # The key is a pool and a host, or a pool and a target if it is GitHub that refuses.
    backoffs: Mapping[tuple[str, str | Target], Backoff] = field(default_factory=dict)
    # The key is a pool and an installation's id. An entry is absent until the groups are read.
    runner_groups: Mapping[tuple[str, int], RunnerGroup | Reason] = field(default_factory=dict)
    # History calls for this many runners. The key is a pool and a repo's id.
    wants: Mapping[tuple[str, int], int] = field(default_factory=dict)
    warm: Sequence[Warm] = ()
    profiles: Mapping[JobKind, Profile] = field(default_factory=dict)
    peaks: Peaks = field(default_factory=dict)
    smallest: Smallest = field(default_factory=dict)
    fork_policies: Mapping[int, ForkPolicy] = field(default_factory=dict)  # The key is a repo's id.
    foreign_runners: Mapping[Target, Sequence[ForeignRunner]] = field(default_factory=dict)
    # This is GitHub's time minus ours. A job's times are by GitHub's clock.
    clock_skew: float = 0.0

    def host(self, name: str) -> HostState:
        return self.hosts.get(name) or HostState()

    def profile_of(self, job: Job) -> Profile:
        return self.profiles.get(kind_of(job), UNKNOWN)

    def queued_at(self, job: Job) -> float:
        """Return when a job was queued, by our clock."""
        return job.queued_at - self.clock_skew
