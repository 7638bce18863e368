"""Learns the size and the duration of a kind of job from its latest runs."""

from collections.abc import Sequence
from decimal import ROUND_UP, Context
from statistics import median_low
from typing import NamedTuple, TypeVar

from app.capacity.series import percentile
from app.model.size import UNKNOWN, Profile

RUNS_NEEDED = 3
RUNS_USED = 20
# More runs are read than are used, since some were not measured or ran on GitHub's machines.
RUNS_READ = 50
MEMORY_MARGIN = 1.2
KILLED_FACTOR = 2  # A job that ran out of memory is assumed to need this many times its peak.
LEAST_CPUS = 0.1

Figure = TypeVar("Figure", int, float)


class PastRun(NamedTuple):
    is_whole: bool  # The run succeeded, and none of its processes was killed.
    duration_s: float | None  # This is None while the job is running.
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    out_of_memory: bool = False


def profile_of(runs: Sequence[PastRun], known: Profile = UNKNOWN) -> Profile:
    """Return the profile that `runs` teach. The newest run comes first.

    A run that is not whole (see `PastRun`) may have stopped early, so it can only raise the memory.
    With too few whole runs, the profile has only memory, as a lower bound. The runs that taught the
    `known` profile may have been pruned, so a figure falls below it only after a whole run.
    """
    durations = sorted(run.duration_s or 0 for run in _typical(runs))
    profile = Profile(
        cpus=_mean_cpus(_typical([run for run in runs if run.cpu_s is not None])),
        memory_bytes=_memory(runs),
        duration_s=median_low(durations) if durations else None,
        long_duration_s=percentile(durations, 90),
    )
    latest = next((run for run in runs if run.duration_s is not None), None)
    if latest and latest.is_whole:
        return profile
    return Profile(
        _higher(profile.cpus, known.cpus),
        _higher(profile.memory_bytes, known.memory_bytes),
        _higher(profile.duration_s, known.duration_s),
        _higher(profile.long_duration_s, known.long_duration_s),
    )


def _higher(one: Figure | None, other: Figure | None) -> Figure | None:
    return max((figure for figure in (one, other) if figure is not None), default=None)


def _typical(runs: Sequence[PastRun]) -> Sequence[PastRun]:
    whole = [run for run in runs if run.is_whole]
    return whole[:RUNS_USED] if len(whole) >= RUNS_NEEDED else ()


def _mean_cpus(runs: Sequence[PastRun]) -> float | None:
    # GitHub counts whole seconds, so a short job can show a duration of 0.
    seconds = sum(max(1, run.duration_s or 0) for run in runs)
    cpu_s = sum(run.cpu_s or 0 for run in runs)
    return max(LEAST_CPUS, _rounded_up(cpu_s / seconds)) if runs else None


def _memory(runs: Sequence[PastRun]) -> int | None:
    """Return enough memory for every run since the oldest typical run, however each ended.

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
    """Return the profile with its memory raised to cover a job that is still running."""
    known = profile.memory_bytes or 0
    if peak_memory_bytes <= known and not out_of_memory:
        return profile
    needed = peak_memory_bytes * (KILLED_FACTOR if out_of_memory else MEMORY_MARGIN)
    return profile._replace(memory_bytes=max(known, int(_rounded_up(needed))))


def _rounded_up(figure: float) -> float:
    """Round up to two significant digits, so that the planner can group jobs of equal size."""
    return float(Context(prec=2, rounding=ROUND_UP).create_decimal(f"{figure:.6g}"))
