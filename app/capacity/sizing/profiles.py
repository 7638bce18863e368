"""What to expect of a kind of job, going by its latest runs."""

from collections.abc import Sequence
from decimal import ROUND_UP, Context
from statistics import median_low
from typing import NamedTuple

from app.capacity.series import percentile
from app.model.size import Profile

RUNS_NEEDED = 3
RUNS_USED = 20
RUNS_READ = 50  # so that a streak of failures does not hide the runs before it
MEMORY_MARGIN = 1.2
KILLED_FACTOR = 2  # what a killed job would have needed is unknown
LEAST_CPUS = 0.1


class PastRun(NamedTuple):
    conclusion: str | None  # None while it runs
    duration_s: float | None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    out_of_memory: bool = False


def profile_of(runs: Sequence[PastRun]) -> Profile:
    """`runs` are newest first. With too few, there is only memory, as a lower bound."""
    typical = _typical([run for run in runs if run.duration_s is not None])
    durations = sorted(run.duration_s or 0 for run in typical)
    return Profile(
        cpus=_mean_cpus(_typical([run for run in runs if run.cpu_s is not None])),
        memory_bytes=_memory(runs),
        duration_s=median_low(durations) if durations else None,
        long_duration_s=percentile(durations, 90),
    )


def _typical(runs: Sequence[PastRun]) -> Sequence[PastRun]:
    """A run that fails may stop early, so failures count only where successes are too few."""
    for conclusions in (("success",), ("success", "failure", "timed_out")):
        chosen = [run for run in runs if run.conclusion in conclusions]
        if len(chosen) >= RUNS_NEEDED:
            return chosen[:RUNS_USED]
    return ()


def _mean_cpus(runs: Sequence[PastRun]) -> float | None:
    seconds = sum(max(1, run.duration_s or 0) for run in runs)  # GitHub counts whole seconds
    cpu_s = sum(run.cpu_s or 0 for run in runs)
    return max(LEAST_CPUS, _rounded_up(cpu_s / seconds)) if runs else None


def _memory(runs: Sequence[PastRun]) -> int | None:
    """Enough for every run since the oldest typical one, however it ended.

    Sampling can miss the spike that got a job killed, so a kill doubles any earlier peak.
    """
    if typical := _typical([run for run in runs if run.peak_memory_bytes]):
        runs = runs[: next(n for n, run in enumerate(runs, 1) if run is typical[-1])]
    highest, needed = 0, 0.0
    for run in reversed(runs):
        highest = max(highest, run.peak_memory_bytes or 0)
        needed = max(needed, highest * (KILLED_FACTOR if run.out_of_memory else MEMORY_MARGIN))
    return int(_rounded_up(needed)) or None


def raised(profile: Profile, peak_memory_bytes: int, out_of_memory: bool) -> Profile:
    """After a look at a job that is still running."""
    known = profile.memory_bytes or 0
    if peak_memory_bytes <= known and not out_of_memory:
        return profile
    needed = peak_memory_bytes * (KILLED_FACTOR if out_of_memory else MEMORY_MARGIN)
    return profile._replace(memory_bytes=max(known, int(_rounded_up(needed))))


def _rounded_up(figure: float) -> float:
    """To two digits: the planner treats jobs of equal size as one."""
    return float(Context(prec=2, rounding=ROUND_UP).create_decimal(f"{figure:.6g}"))
