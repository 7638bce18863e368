"""Summarizes the recent runs of each kind of job, and says what has changed in them."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from statistics import median_low
from typing import Any, NamedTuple

from app.capacity.series import percentile
from app.capacity.trends import RUNS_AFTER, RUNS_BEFORE, latest_shift
from app.model.job import FAILURES
from app.model.size import UNKNOWN, JobKind, Profile
from app.model.units import duration_text, size_text
from app.store.history import PastJob

KINDS_KEPT = 2000


class Measure(StrEnum):
    MEMORY = "memory_bytes"
    DURATION = "duration_s"
    CPUS = "cpus"
    FAILURES = "failure_rate"


# A smaller change than this would not make anybody act, however clear it is.
LEAST_CHANGE = {
    Measure.MEMORY: 50e6,
    Measure.DURATION: 10,
    Measure.CPUS: 0.25,
    Measure.FAILURES: 0.1,
}
_WORDING: dict[Measure, tuple[str, Callable[[float], str]]] = {
    Measure.MEMORY: ("Memory", size_text),
    Measure.DURATION: ("Duration", duration_text),
    Measure.CPUS: ("CPUs", lambda cpus: f"{round(cpus, 2):g}"),
    Measure.FAILURES: ("Failures", "{:.0%}".format),
}


class Trend(NamedTuple):
    """One measure of a kind of job has been at a new level since the run queued at `since`."""

    measure: Measure
    before: float
    after: float
    since: float

    @property
    def text(self) -> str:
        name, figure = _WORDING[self.measure]
        verb = "rose" if self.after > self.before else "fell"
        day = datetime.fromtimestamp(self.since, UTC)
        change = f"from {figure(self.before)} to {figure(self.after)}"
        return f"{name} {verb} {change} on {day:%b} {day.day}."


def measures(job: PastJob) -> dict[Measure, float]:
    """Return what a run says of its kind. A run that did not succeed may have stopped early."""
    if job.conclusion != "success":
        return {Measure.FAILURES: 1} if job.conclusion in FAILURES else {}
    found = {Measure.FAILURES: 0, Measure.DURATION: job.duration}
    if job.peak_memory_bytes:
        found[Measure.MEMORY] = job.peak_memory_bytes
    if (cpus := job.mean_cpus) is not None:
        found[Measure.CPUS] = cpus
    return found


class KindHistory:
    """The runs of one kind, oldest first. Columns keep a million runs small."""

    def __init__(self) -> None:
        self.durations = array("d")
        self.waits = array("d")
        self.times: dict[Measure, array[float]] = defaultdict(lambda: array("d"))
        self.values: dict[Measure, array[float]] = defaultdict(lambda: array("d"))

    def add(self, job: PastJob) -> None:
        self.durations.append(job.duration)
        self.waits.append(job.wait)
        for measure, value in measures(job).items():
            self.times[measure].append(job.queued_at)
            self.values[measure].append(value)


@dataclass(frozen=True, slots=True)
class KindSummary:
    kind: JobKind
    runs: int
    failures: int
    # This is the median of the successful runs since it last changed, or of all if none succeeded.
    duration_s: float
    wait_p90_s: float | None
    trends: tuple[Trend, ...] | None  # This is None while there are too few runs to tell.

    @property
    def duration_trend(self) -> float | None:
        """This is 0.25 if the duration has risen by a quarter, and 0 if it is steady."""
        if self.trends is None:
            return None
        changes = (t for t in self.trends if t.measure is Measure.DURATION)
        return next((round(t.after / max(t.before, 1) - 1, 2) for t in changes), 0)


def summarize(history: Mapping[JobKind, KindHistory]) -> list[KindSummary]:
    """Return a summary of each kind of job, beginning with the kinds that took the most time."""
    kinds = heapq.nlargest(KINDS_KEPT, history, key=lambda kind: sum(history[kind].durations))
    return [_summary(kind, history[kind]) for kind in kinds]


def job_rows(
    kinds: Iterable[KindSummary], repos: Mapping[int, str], profiles: Mapping[JobKind, Profile]
) -> list[dict[str, Any]]:
    """Return a row for each kind of job. CPUs and memory are None until its size is learned."""
    return [
        {
            "repo": repos[summary.kind.repo_id],
            "workflow": summary.kind.workflow,
            "name": summary.kind.name,
            "runs": summary.runs,
            "failures": summary.failures,
            "duration_s": summary.duration_s,
            "wait_p90_s": summary.wait_p90_s,
            "cpus": (profile := profiles.get(summary.kind, UNKNOWN)).cpus,
            "memory_bytes": profile.memory_bytes if profile.cpus else None,
            "trend": summary.duration_trend,
            "trends": summary.trends and [{**t._asdict(), "text": t.text} for t in summary.trends],
        }
        for summary in kinds
    ]


def _summary(kind: JobKind, runs: KindHistory) -> KindSummary:
    trends, successes = tuple(_trends(runs)), runs.values[Measure.DURATION]
    levels = {trend.measure: trend.after for trend in trends}
    return KindSummary(
        kind,
        runs=len(runs.durations),
        failures=int(sum(runs.values[Measure.FAILURES])),
        duration_s=levels.get(Measure.DURATION) or median_low(successes or runs.durations),
        wait_p90_s=percentile(sorted(runs.waits), 90),
        trends=trends if trends or len(successes) >= RUNS_BEFORE + RUNS_AFTER else None,
    )


def _trends(runs: KindHistory) -> Iterator[Trend]:
    for measure, least in LEAST_CHANGE.items():
        is_rate = measure is Measure.FAILURES
        if shift := latest_shift(runs.values[measure], least, is_rate=is_rate):
            yield Trend(measure, shift.before, shift.after, runs.times[measure][shift.first_run])
