"""Puts a job's wait, its steps and what it used on one time axis."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from app.model.samples import UsageSample
from app.model.units import duration_text
from app.status.outcomes import outcome_of
from app.status.usual import HOOK_STEP, ComparedStep
from app.store.usage import JobUsage
from app.web.charts.axes import BYTES, DECIMAL, TimeRange, Unit
from app.web.charts.bars import Bar, BarChart, waterfall
from app.web.charts.plots import Plot, Series, Threshold, Tone, over_time
from app.web.views.job_report import JobReport

# The axis shows a wait of this many times the job's run at most, so that its steps stay visible.
LONGEST_WAIT, WAIT_ALWAYS_SHOWN = 3, 120.0


class JobCharts(NamedTuple):
    waterfall: BarChart
    plots: list[Plot]


def charts_of(report: JobReport) -> JobCharts | None:
    """Return None for a job that has not started, which has nothing to draw but its wait."""
    evidence, job = report.evidence, report.evidence.job
    if job.started_at is None:
        return None
    shown_wait = max(LONGEST_WAIT * (evidence.end - job.started_at), WAIT_ALWAYS_SHOWN)
    start = max(job.queued_at, job.started_at - shown_wait)
    during, title = TimeRange(start, evidence.end, elapsed=True), "Where the time went"
    if left_out := round(start - job.queued_at):
        title += f", after the first {duration_text(left_out)} of its wait"
    bars = [*_waiting(report, job.started_at), *_running(report, job.started_at)]
    return JobCharts(waterfall(title, during, bars), list(_plots(report, during)))


def _bar(name: str, start: float, end: float, tone: Tone, note: str | None = None) -> Bar:
    note = duration_text(round(end - start)) if note is None else note
    return Bar(start, end, name, f"{name}\n{note}", tone, note=note)


def _waiting(report: JobReport, started_at: float) -> Iterator[Bar]:
    queued_at = report.evidence.job.queued_at
    launched_at = report.usage and report.usage.runner_launched_at
    # A runner that was launched before the job was queued was at least partly ready for it.
    if launched_at and queued_at <= launched_at < started_at:
        yield _bar("Waiting for a runner", queued_at, launched_at, "muted")
        yield _bar("Its runner starts", launched_at, started_at, "muted")
    else:
        yield _bar("Waiting for a runner", queued_at, started_at, "muted")


def _running(report: JobReport, started_at: float) -> list[Bar]:
    evidence, held_s = report.evidence, report.evidence.held_s
    begun = [each for each in evidence.steps if each.step.started_at]
    hook = next((each.step for each in begun if each.step.name == HOOK_STEP), None)
    held_at = (hook and hook.started_at) or started_at
    bars = [_step_bar(each, report) for each in begun if each.step.conclusion != "skipped"]
    if not bars and report.summary:
        tone: Tone = "bad" if outcome_of(evidence.job.conclusion).tone == "bad" else "accent"
        bars = [_bar("Running", started_at + held_s, evidence.end, tone)]
    if held_s:
        hold = _bar("Held by the job hooks", held_at, held_at + held_s, "warn")
        names = [bar.name for bar in bars]
        bars.insert(names.index(HOOK_STEP) if HOOK_STEP in names else 0, hold)
    return bars


def _step_bar(compared: ComparedStep, report: JobReport) -> Bar:
    step, evidence = compared.step, report.evidence
    start = (step.started_at or 0) + (evidence.held_s if step.name == HOOK_STEP else 0)
    tone: Tone = "warn" if compared.excess else "accent"
    if compared.seconds is not None:
        notes = [duration_text(round(compared.seconds))]
    elif evidence.is_lost or evidence.job.completed_at:
        notes = ["never ended"]
        tone = tone if evidence.job.conclusion == "success" else "bad"
    else:
        notes = ["running"]
    if step.conclusion not in (None, "success"):
        words, outcome_tone = outcome_of(step.conclusion)
        notes = [f"{words.lower()} after {notes[0]}"]
        tone = "bad" if outcome_tone == "bad" else "muted"
    if compared.usual:
        notes.append(f"usually {duration_text(round(compared.usual.seconds))}")
    return _bar(step.name, start, step.completed_at or evidence.end, tone, ", ".join(notes))


def _plots(report: JobReport, during: TimeRange) -> Iterator[Plot]:
    if not report.samples:
        return
    spread, usage = list(_spread(report.samples, during)), report.usage or JobUsage(None, None)

    def plot(title: str, values: list[tuple[float, float]], unit: Unit, size: float | None) -> Plot:
        limit = Threshold("Size", size) if size else None
        return over_time(title, during, [Series("Used", during.peaks(values))], unit, limit=limit)

    yield plot("CPUs", [(at, s.cpus) for at, s in spread], DECIMAL, usage.size_cpus)
    memory = [(at, float(sample.memory_bytes)) for at, sample in spread]
    yield plot("Memory", memory, BYTES, usage.size_memory_bytes)


def _spread(
    samples: Sequence[UsageSample], during: TimeRange
) -> Iterator[tuple[float, UsageSample]]:
    """Repeat each sample in the slots that it covers. A time without samples stays empty."""
    gaps = [later.at - earlier.at for earlier, later in pairwise(samples)]
    usual_gap = median(gaps or [1])
    for gap, sample in zip([usual_gap, *gaps], samples, strict=True):
        covered = gap if gap <= 3 * usual_gap else usual_gap
        for slot in range(max(1, math.ceil(covered / during.slot_length))):
            yield min(sample.at, during.end) - 0.5 - slot * during.slot_length, sample
