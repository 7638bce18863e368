"""What a job is charged on its host, and what history says of jobs like it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from app.model.job import Job
from app.model.labels import Labels


class JobKind(NamedTuple):
    """Jobs of one kind are expected to use about the same."""

    repo_id: int
    workflow: str | None
    name: str


def kind_of(job: Job) -> JobKind:
    return JobKind(job.repo_id, job.workflow, job.name)


class Profile(NamedTuple):
    """What is known of one kind of job. A figure is None if too little is known."""

    cpus: float | None = None  # This is a mean. Without it, the memory is only a lower bound.
    memory_bytes: int | None = None  # This is a recent high peak, with a margin added.
    duration_s: float | None = None  # This is the median.
    long_duration_s: float | None = None  # Few runs take longer than this.
    labels: Labels = ()  # The latest run asked for these labels.


UNKNOWN = Profile()

# This is the most memory that any kind of job needs, by repo id and labels.
Peaks = Mapping[int, Mapping[Labels, int]]
# These are the profiles with the least memory and with the fewest CPUs, by labels.
Smallest = Mapping[Labels, Sequence[Profile]]


def peaks_of(profiles: Mapping[JobKind, Profile]) -> Peaks:
    peaks: dict[int, dict[Labels, int]] = {}
    for kind, profile in profiles.items():
        if profile.memory_bytes:
            of_repo = peaks.setdefault(kind.repo_id, {})
            of_repo[profile.labels] = max(profile.memory_bytes, of_repo.get(profile.labels, 0))
    return peaks


def smallest_of(profiles: Mapping[JobKind, Profile]) -> Smallest:
    learned: dict[Labels, list[Profile]] = defaultdict(list)
    for profile in profiles.values():
        if profile.cpus is not None and profile.memory_bytes:
            learned[profile.labels].append(profile)
    figures = attrgetter("memory_bytes", "cpus"), attrgetter("cpus", "memory_bytes")
    return {labels: [min(each, key=key) for key in figures] for labels, each in learned.items()}


class SizeSource(StrEnum):
    POOL = "pool"
    HOST = "host"  # The host sets limits for each container.
    LEARNED = "learned"
    SHARE = "share"  # The job is given an equal share of the machine.


class JobSize(NamedTuple):
    """A figure is 0 where nothing gives it, as on a host that cannot be measured."""

    cpus: float
    memory_bytes: int
    source: SizeSource  # This is the first source that gave either figure.

    @property
    def cpu_weight(self) -> float:
        """Busy CPUs are shared in proportion to this.

        A learned figure is a mean, which falls when a job is starved. So it counts as one CPU at
        least, or else a job that was starved once would get less and less.
        """
        return max(1.0, self.cpus) if self.source is SizeSource.LEARNED else self.cpus or 1.0
