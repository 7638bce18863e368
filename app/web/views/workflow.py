"""Draws the runs of a workflow, or of one of its jobs, over time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from app.model.job import FAILURES
from app.model.size import Profile
from app.store.history import PastJob
from app.web.charts.axes import BYTES, DECIMAL, PERCENT, SECONDS, TimeRange, Unit
from app.web.charts.plots import Dot, Plot, Series, Threshold, over_time
from app.web.views.marks import story_of, tone_of

FAILURE_SLOTS = 30  # A share needs several runs in each slot.


def run_plots(jobs: Sequence[PastJob], during: TimeRange, size: Profile) -> list[Plot]:
    """Return a plot of each measure that any job has. The dashed lines show `size`."""
    stories = [story_of(job) for job in jobs]

    def plot(
        title: str, unit: Unit, value_of: Callable[[PastJob], float | None], limit: float | None
    ) -> Plot:
        dots = [
            Dot(
                job.began_at,
                value,
                f"{job.name}: {unit.text(value)}\n{story}",
                f"/jobs/{job.id}",
                tone_of(job),
            )
            for job, story in zip(jobs, stories, strict=True)
            if (value := value_of(job)) is not None
        ]
        line = Threshold("Learned size", limit) if limit and size.cpus else None
        return over_time(title, during, unit=unit, dots=dots, limit=line)

    plots = [
        plot("Duration", SECONDS, lambda job: job.duration, None),
        plot("Wait", SECONDS, lambda job: job.wait, None),
        plot("Peak memory", BYTES, lambda job: job.peak_memory_bytes, size.memory_bytes),
        plot("Mean CPUs", DECIMAL, lambda job: job.mean_cpus, size.cpus),
    ]
    return [plot for plot in plots if plot.dots]


def failure_plot(jobs: Sequence[PastJob], during: TimeRange) -> Plot:
    during = replace(during, least_slot=during.length / FAILURE_SLOTS)
    slots = [(during.slot_of(job.began_at), job.conclusion) for job in jobs]
    runs = Counter(slot for slot, _ in slots)
    failed = Counter(slot for slot, conclusion in slots if conclusion in FAILURES)
    shares = [
        100 * failed[slot] / runs[slot] if runs[slot] else None
        for slot in range(len(during.slot_starts))
    ]
    return over_time("Failures", during, [Series("Failed", shares, "bad", "columns")], PERCENT)
