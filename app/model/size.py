"""What a job is charged on its host, and what history says of jobs like it."""

from enum import StrEnum
from typing import NamedTuple

from app.model.job import Job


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


UNKNOWN = Profile()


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
