"""Compares a job and its steps with earlier runs. Slow is what their noise cannot explain."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from app.capacity.series import percentile
from app.model.job import JobStep
from app.store.steps import TimedRun

RUNS_COMPARED = 30
FEWEST_RUNS = 3
# GitHub lists the job-started hook under this name, so a hold is part of this step.
HOOK_STEP = "Set up runner"

_LEAST_EXCESS_S = 3  # GitHub's times are whole seconds.
_LEAST_EXCESS = 0.25
_DEVIATIONS = 3 * 1.4826  # So many median absolute deviations are three standard deviations.


class Usual(NamedTuple):
    seconds: float  # This is the median.
    slow_above: float


class ComparedStep(NamedTuple):
    step: JobStep
    seconds: float | None  # This leaves out a hold, and is None until the step has ended.
    usual: Usual | None

    @property
    def excess(self) -> float:
        """Return how much longer than usual a slow step took, or 0 if it was not slow."""
        if self.seconds is None or self.usual is None or self.seconds <= self.usual.slow_above:
            return 0
        return self.seconds - self.usual.seconds


def usual_of(durations: Sequence[float]) -> Usual | None:
    if len(durations) < FEWEST_RUNS:
        return None
    middle = median(durations)
    spread = _DEVIATIONS * median(abs(each - middle) for each in durations)
    # Some jobs have two speeds, as with and without a cache, and the median's spread sees only the
    # more common. A few runs also show less of the spread than many do.
    long = (percentile(sorted(durations), 90) or 0) * (1 + 1.5 / len(durations))
    excess = max(spread, _LEAST_EXCESS * middle, _LEAST_EXCESS_S)
    return Usual(middle, max(middle + excess, long))


def compare_steps(
    steps: Sequence[JobStep], held_s: float, earlier: Sequence[TimedRun]
) -> list[ComparedStep]:
    durations: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for run in earlier:
        for key, step, seconds in _timed(run.steps, run.held_s):
            if seconds is not None and step.conclusion == "success":
                durations[key].append(seconds)
    return [
        ComparedStep(step, seconds, usual_of(durations[key]))
        for key, step, seconds in _timed(steps, held_s)
    ]


def _timed(
    steps: Sequence[JobStep], held_s: float
) -> Iterator[tuple[tuple[str, int], JobStep, float | None]]:
    """Yield each step with its seconds, after a key that tells apart steps of the same name."""
    seen: Counter[str] = Counter()
    for step in steps:
        seen[step.name] += 1
        seconds = None
        if step.started_at and step.completed_at and step.conclusion != "skipped":
            held = held_s if step.name == HOOK_STEP else 0
            seconds = max(0, step.completed_at - step.started_at - held)
        yield (step.name, seen[step.name]), step, seconds
