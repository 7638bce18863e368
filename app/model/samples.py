"""What a job used over time, worked out from its host's readings and thinned to a fixed number."""

from collections.abc import Iterable
from typing import NamedTuple

from app.model.instance import Activity

MOST_SAMPLES = 100
# Over a shorter time, the kernel's CPU accounting is too coarse to give a rate.
SHORTEST_INTERVAL = 0.5


class UsageSample(NamedTuple):
    """The most that a job used between the previous sample and `at`, which is on GitHub's clock."""

    at: int
    cpus: float
    memory_bytes: int


def is_later(earlier: Activity, later: Activity) -> bool:
    """Return whether `later` continues the count of `earlier`. A restarted host counts anew."""
    went_on = (later.measured_at or 0) >= (earlier.measured_at or 0)
    return went_on and (later.cpu_s or 0) >= (earlier.cpu_s or 0)


def sample_between(earlier: Activity, later: Activity, at: float) -> UsageSample | None:
    """Return what was used between two readings of a job, or None if they are too close in time."""
    seconds = (later.measured_at or 0) - (earlier.measured_at or 0)
    if seconds < SHORTEST_INTERVAL:
        return None
    cpus = ((later.cpu_s or 0) - (earlier.cpu_s or 0)) / seconds
    # A host measures more often than it is asked, so a new peak may lie between the two readings.
    peak = later.peak_memory_bytes or 0
    is_new_peak = peak > (earlier.peak_memory_bytes or 0)
    # The last reading of a job that has ended shows no memory.
    memory = peak if is_new_peak else later.memory_bytes or earlier.memory_bytes or 0
    return UsageSample(round(at), round(cpus, 2), memory)


def thinned(samples: Iterable[UsageSample]) -> list[UsageSample]:
    """Return at most `MOST_SAMPLES` samples in order of time, without losing a peak.

    Samples are merged within periods whose length doubles as the job goes on. Each period lies
    within one of the next length, so samples can be thinned again whenever more arrive.
    """
    ordered, period = sorted(samples), 1
    while ordered and ordered[-1].at // period - ordered[0].at // period >= MOST_SAMPLES:
        period *= 2
    merged: dict[int, UsageSample] = {}
    for sample in ordered:
        other = merged.get(sample.at // period, sample)
        merged[sample.at // period] = UsageSample(
            sample.at, max(sample.cpus, other.cpus), max(sample.memory_bytes, other.memory_bytes)
        )
    return list(merged.values())
