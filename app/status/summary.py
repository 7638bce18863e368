"""Sums up how a job went in a sentence or two, which say only what the figures support."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from app.model.job import Job, Status
from app.model.merge import PRESUMED, Presumed
from app.model.units import counted
from app.status.figures import as_code
from app.status.outcomes import ending_step
from app.status.usual import ComparedStep, Usual

# Load counts the threads that run or wait to, so a host is merely full at one for each CPU.
OVERLOADED, LIGHTLY_LOADED = 1.5, 0.7
NOTABLE_WAIT = 60.0
# A step is named only if it accounts for this share of the time that its job took too long.
LEAST_SHARE = 1 / 3

_ENDINGS = {"failure": "failed", "cancelled": "was cancelled", "timed_out": "timed out"}
_UNREPORTED = {
    Presumed.RUN_ENDED: "Its run ended, and GitHub never said how the job did.",
    Presumed.EXPIRED: "GitHub never reported its end, and no job can last so long.",
    Presumed.UNREACHABLE: "GitHub no longer shows the job, so its end is not known.",
}


class HostLoad(NamedTuple):
    at: float
    load_per_cpu: float | None
    short_of_memory: bool


class Neighbour(NamedTuple):
    """Another job that ran on the same host."""

    id: int
    repo: str
    name: str
    start: float
    end: float
    cpus: float  # This is its mean, or 0 if it was not measured.

    def overlap(self, start: float, end: float) -> float:
        return min(end, self.end) - max(start, self.start)

    def weight(self, start: float, end: float) -> tuple[float, float]:
        """Order jobs by the CPU time that they took in a period, and then by how long they ran."""
        return self.cpus * self.overlap(start, end), self.overlap(start, end)


@dataclass(frozen=True)
class Evidence:
    job: Job
    now: float
    held_s: float = 0.0
    is_lost: bool = False  # GitHub calls the job running, but its runner has died.
    usual: Usual | None = None
    steps: Sequence[ComparedStep] = ()
    loads: Sequence[HostLoad] = ()
    neighbours: Sequence[Neighbour] = ()

    @property
    def end(self) -> float:
        return self.job.completed_at or self.now

    @property
    def duration(self) -> float:
        return max(0, self.end - (self.job.started_at or self.end) - self.held_s)

    @property
    def wait(self) -> float:
        return max(0, (self.job.started_at or self.end) - self.job.queued_at) + self.held_s

    @property
    def is_slow(self) -> bool:
        return not self.is_lost and self.usual is not None and self.duration > self.usual.slow_above


def summary_of(evidence: Evidence) -> str:
    """Sum up a job that has finished or is running."""
    if evidence.job.started_at is None:
        return _without_a_runner(evidence)
    return " ".join([*_course(evidence), *_slowness(evidence), *_long_wait(evidence)])


def spoken(seconds: float) -> str:
    """Round a duration as people do in a sentence, to about a tenth or to a whole unit."""
    if round(seconds) < 90:
        return f"{seconds:.0f} s"
    figure, unit = (seconds / 60, "min") if seconds < 89.5 * 60 else (seconds / 3600, "h")
    return f"{round(figure, 1 if figure < 4 else 0):,g} {unit}"


def _without_a_runner(evidence: Evidence) -> str:
    conclusion = evidence.job.conclusion or ""
    if conclusion in PRESUMED:
        return _UNREPORTED[Presumed(conclusion)]
    if conclusion in _ENDINGS:
        return f"It {_ENDINGS[conclusion]} after {spoken(evidence.wait)}, without a runner."
    return "It was skipped." if conclusion == "skipped" else "It ended without a runner."


def _course(evidence: Evidence) -> Iterator[str]:
    job, took = evidence.job, spoken(evidence.duration)
    usual = spoken(evidence.usual.seconds) if evidence.usual else None
    if evidence.is_lost:
        yield f"It began {took} ago and no longer runs, though GitHub has not noticed yet."
    elif job.status is not Status.COMPLETED:
        yield (
            f"It has run for {took}, and usually takes {usual}."
            if usual
            else f"It has run for {took}."
        )
    elif job.conclusion in _ENDINGS:
        yield f"It {_ENDINGS[job.conclusion]}{_last_step(evidence)} after {took}."
        if evidence.is_slow:
            yield f"It usually takes {usual}."
    elif usual is None or usual == took:
        yield f"It took {took}, as usual." if usual else f"It took {took}."
    else:
        yield f"It took {took}, usually {usual.removesuffix(' ' + took.split()[1])}."


def _last_step(evidence: Evidence) -> str:
    name = ending_step([each.step for each in evidence.steps])
    return f" in {as_code(name)}" if name else ""


def _slowness(evidence: Evidence) -> Iterator[str]:
    if not (evidence.is_slow and evidence.usual and evidence.job.started_at):
        return
    slowest = max(evidence.steps, key=lambda each: each.excess, default=None)
    if slowest and slowest.excess >= LEAST_SHARE * (evidence.duration - evidence.usual.seconds):
        step = slowest.step
        host = _state_of_host(evidence, step.started_at or 0, step.completed_at or 0)
        yield f"{as_code(step.name)} was slow{host}."
    elif host := _state_of_host(evidence, evidence.job.started_at + evidence.held_s, evidence.end):
        yield f"It was slow{host}."


def _state_of_host(evidence: Evidence, start: float, end: float) -> str:
    """Return the clause that says how the host was in a period, or "" if nothing stands out."""
    samples = [sample for sample in evidence.loads if start <= sample.at <= end]
    loads = [sample.load_per_cpu for sample in samples if sample.load_per_cpu is not None]
    load, troubles = fmean(loads) if loads else None, []
    if load is not None and load >= OVERLOADED:
        troubles.append(f"at {round(load, 1 if load < 2 else 0):g} times its CPUs")
    if samples and 2 * sum(sample.short_of_memory for sample in samples) >= len(samples):
        troubles.append("short of memory")
    if troubles:
        return f" while the host was {' and '.join(troubles)}{_beside(evidence, start, end)}"
    is_light = bool(loads) and max(loads) <= LIGHTLY_LOADED
    return ", though the host had CPUs to spare" if is_light else ""


def _beside(evidence: Evidence, start: float, end: float) -> str:
    """Name the heaviest of the jobs that ran for at least half of the period."""
    others = [
        other for other in evidence.neighbours if 2 * other.overlap(start, end) >= end - start
    ]
    if not others:
        return ""
    first = max(others, key=lambda other: other.weight(start, end))
    rest = f" and {counted(len(others) - 1, 'other job')}" if others[1:] else ""
    return f", beside {as_code(first.name)} of {first.repo}{rest}"


def _long_wait(evidence: Evidence) -> Iterator[str]:
    if evidence.wait < max(NOTABLE_WAIT, evidence.duration / 4):
        return
    held = f", and the job hooks held it for {spoken(evidence.held_s)} of that"
    yield f"Before that it waited {spoken(evidence.wait)}{held if evidence.held_s >= 1 else ''}."
