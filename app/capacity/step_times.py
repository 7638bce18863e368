"""Adds up the steps of many runs, to show which steps take the time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

from app.capacity.kinds import LEAST_CHANGE, Measure, Trend
from app.capacity.trends import latest_shift
from app.model.job import FAILURES, JobStep
from app.store.history import PastJob

LEAST_SHARE = 0.005


class StepSummary(NamedTuple):
    job: str
    name: str
    # This is the median of its successes since it last changed, or of all runs if none succeeded.
    duration_s: float
    share: float  # The step took this share of the time of all steps.
    failures: int
    trend: Trend | None


class _StepRun(NamedTuple):
    queued_at: float
    seconds: float
    conclusion: str | None


def step_summaries(runs: Iterable[tuple[PastJob, Sequence[JobStep]]]) -> list[StepSummary]:
    """Return the steps by their total time, the longest first. `runs` has the oldest first."""
    by_step: dict[tuple[str, str], list[_StepRun]] = defaultdict(list)
    for job, steps in runs:
        # The job hooks hold a job inside one of its first steps, and a hold counts as waiting.
        began = job.began_at
        for name, start, end, conclusion in steps:
            if start is not None and end is not None and conclusion != "skipped":
                seconds = max(end - max(start, began), 0)
                by_step[job.name, name].append(_StepRun(job.queued_at, seconds, conclusion))
    total = sum(run.seconds for each in by_step.values() for run in each) or 1
    summaries = (_summary(job, name, each, total) for (job, name), each in by_step.items())
    notable = (each for each in summaries if each.share >= LEAST_SHARE or each.failures)
    return sorted(notable, key=lambda summary: -summary.share)


def _summary(job: str, name: str, runs: Sequence[_StepRun], total: float) -> StepSummary:
    whole = [run for run in runs if run.conclusion == "success"] or runs
    seconds, trend = [run.seconds for run in whole], None
    if shift := latest_shift(seconds, LEAST_CHANGE[Measure.DURATION]):
        trend = Trend(Measure.DURATION, shift.before, shift.after, whole[shift.first_run].queued_at)
    return StepSummary(
        job,
        name,
        duration_s=trend.after if trend else median_low(seconds),
        share=sum(run.seconds for run in runs) / total,
        failures=sum(run.conclusion in FAILURES for run in runs),
        trend=trend,
    )
