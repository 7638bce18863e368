"""Draws what a host runs now, and what it ran during a range of time."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from app.model.units import duration_text, size_text
from app.store.history import PastJob
from app.store.periods import HostPeak
from app.web.charts.axes import DECIMAL, PERCENT, TimeRange
from app.web.charts.bars import Bar, BarChart, blocks, lanes
from app.web.charts.plots import Plot, Series, Threshold, over_time
from app.web.views.fleet import HostJob, HostView
from app.web.views.marks import story_of, tone_of

UNNAMED = "A job that GitHub has not named yet"


def shares(host: HostView) -> Iterator[BarChart]:
    """Yield the machine's CPUs and its memory, with a block for what each job is charged."""
    running = [job for job in host.active_jobs if not job.held]
    if host.total_cpus:
        sizes = [(job, job.cpus) for job in running]
        yield _blocks("CPUs", sizes, host.cpus, host.total_cpus, DECIMAL.text)
    if host.total_memory_bytes:
        sizes = [(job, job.memory_bytes) for job in running]
        yield _blocks("Memory", sizes, host.memory_bytes, host.total_memory_bytes, size_text)


def _blocks(
    what: str,
    sizes: Sequence[tuple[HostJob, float]],
    taken: float,
    total: float,
    text: Callable[[float], str],
) -> BarChart:
    bars = [
        Bar(0, size, name, f"{name}\n{job.repo}\n{what}: {text(size)}", path=_path(job))
        for job, size in sizes
        if (name := job.name or UNNAMED)
    ]
    if (rest := taken - sum(size for _, size in sizes)) > total / 1000:
        tip = f"Runners without a job, and others' jobs on the machine\n{what}: {text(rest)}"
        bars.append(Bar(0, rest, "Other", tip, "muted"))
    return blocks(f"{what}: {text(taken)} taken, of {text(total)}", total, bars)


def job_lanes(
    during: TimeRange,
    finished: Sequence[PastJob],
    active: Sequence[HostJob],
    repos: Mapping[int, str],
    now: float,
) -> BarChart:
    bars = [
        Bar(
            job.began_at,
            job.began_at + job.duration,
            job.name,
            f"{job.name}, of {repos.get(job.repo_id, 'an unknown repo')}\n{story_of(job)}",
            tone_of(job),
            f"/jobs/{job.id}",
        )
        for job in finished
    ]
    for job in active:
        if job.since < during.end and during.start < now and not job.held:
            name, so_far = job.name or UNNAMED, duration_text(round(now - job.since))
            tip = f"{name}, of {job.repo}\nRunning for {so_far}."
            bars.append(Bar(job.since, now, name, tip, "ok", _path(job)))
    return lanes("Jobs", during, bars)


def reading_plots(during: TimeRange, peaks: Sequence[HostPeak]) -> Iterator[Plot]:
    """Yield a plot of the load and of the memory, if the host has measured them."""
    load = during.peaks((peak.at, peak.load) for peak in peaks)
    if any(value is not None for value in load):
        cores = next((peak.cores for peak in reversed(peaks) if peak.cores), None)
        limit = Threshold("CPUs", cores) if cores else None
        yield over_time("Load", during, [Series("Load", load)], DECIMAL, limit=limit)
    memory = during.peaks((peak.at, peak.memory_used_percent) for peak in peaks)
    if any(value is not None for value in memory):
        yield over_time("Memory", during, [Series("In use", memory)], PERCENT)


def _path(job: HostJob) -> str | None:
    return None if job.id is None else f"/jobs/{job.id}"
