"""What to expect of a kind of job, going by its latest runs."""

from collections.abc import Sequence
from decimal import ROUND_UP, Context
from statistics import median_low
from typing import NamedTuple, TypeVar

from app.capacity.series import percentile
from app.model.size import UNKNOWN, Profile

RUNS_NEEDED = 3
RUNS_USED = 20
RUNS_READ = 50  # some may be unmeasured, or have run on GitHub's own machines
MEMORY_MARGIN = 1.2
KILLED_FACTOR = 2  # what a killed job would have needed is unknown
LEAST_CPUS = 0.1

Figure = TypeVar("Figure", int, float)


class PastRun(NamedTuple):
    is_whole: bool  # It succeeded, and none of its processes was killed.
    duration_s: float | None  # None while it runs
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    out_of_memory: bool = False


def profile_of(runs: Sequence[PastRun], known: Profile = UNKNOWN) -> Profile:
    """`runs` are newest first. With too few whole ones, there is only memory, as a lower bound.

    Any other run may have stopped early, so it can raise the memory and can lower nothing. The runs
    that taught what is `known` may have been pruned, so only a whole run lets a figure fall.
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
