"""What a job is charged on its host, and what history says of jobs like it."""

from collections.abc import Mapping
from enum import StrEnum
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
    """What is known of one kind of job. None means too little to say."""

    cpus: float | None = None  # the mean; without it, the memory is only a lower bound
    memory_bytes: int | None = None  # a recent high peak, with its margin
    duration_s: float | None = None  # the median
    long_duration_s: float | None = None  # few runs take longer
    labels: Labels = ()  # that its latest run asked for


UNKNOWN = Profile()

# By repo id and labels: the most memory that any kind of job needs.
Peaks = Mapping[int, Mapping[Labels, int]]


def peaks_of(profiles: Mapping[JobKind, Profile]) -> Peaks:
    peaks: dict[int, dict[Labels, int]] = {}
    for kind, profile in profiles.items():
        if profile.memory_bytes:
            of_repo = peaks.setdefault(kind.repo_id, {})
            of_repo[profile.labels] = max(profile.memory_bytes, of_repo.get(profile.labels, 0))
    return peaks


def larger(one: Profile, other: Profile) -> Profile:
    """As much as either needs of each thing. An unknown figure may be any."""
    if one == other:
        return one
    memory = max(one.memory_bytes or 0, other.memory_bytes or 0) or None
    lasts = _most(one.long_duration_s, other.long_duration_s)
    return Profile(_most(one.cpus, other.cpus), memory, None, lasts)


def _most(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else max(one, other)


class SizeSource(StrEnum):
    POOL = "pool"
    HOST = "host"  # its limits for a container
    LEARNED = "learned"
    SHARE = "share"  # an equal share of the host


class JobSize(NamedTuple):
    """A figure is 0 where nothing gives it, as on a host that cannot be measured."""

    cpus: float
    memory_bytes: int
    source: SizeSource  # the first that gave either figure

    @property
    def cpu_weight(self) -> float:
        """Busy CPUs are shared in proportion to this.

        A learned figure is a mean, which falls when a job is starved. So it counts as one CPU at
        least, or else a job that was starved once would get less and less.
        """
        return max(1.0, self.cpus) if self.source is SizeSource.LEARNED else self.cpus or 1.0
