"""Groups a host's load by the number of jobs that were running, and suggests a ceiling."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from app.model.units import counted
from app.settings import Settings

MIN_SAMPLES = 10
EASY_LOAD_PER_CORE = 1.0
_NOT_ENOUGH = (
    f"Judging the host's ceiling needs {MIN_SAMPLES} samples with the same number of jobs running."
)


class LoadSample(NamedTuple):
    jobs: int
    load: float
    cores: int
    pressured: bool


@dataclass(frozen=True, slots=True)
class LoadLevel:
    jobs: int
    samples: int
    load: float  # `load` and `load_per_core` are medians.
    load_per_core: float
    pressured_share: float  # This share of the samples was taken under memory pressure.
    enough: bool


class Suggestion(NamedTuple):
    ceiling: int | None  # This is None until there is enough data.
    reason: str


def slots(hosts: Iterable[str], settings: Settings) -> int:
    """Return how many jobs of unknown size these hosts can run at once.

    Hosts without a ceiling that are on the same machine count once, since they share its room.
    """
    shared: dict[str | None, int] = defaultdict(int)
    limited = 0
    for name in hosts:
        host = settings.hosts[name]
        jobs = min(host.max_runners, settings.ceiling_of(name))
        if host.ceiling:
            limited += jobs
        else:
            shared[host.machine] = max(shared[host.machine], jobs)
    return limited + sum(shared.values())


def load_levels(samples: Iterable[LoadSample]) -> list[LoadLevel]:
    by_jobs: dict[int, list[LoadSample]] = defaultdict(list)
    for sample in samples:
        by_jobs[sample.jobs].append(sample)
    return [
        LoadLevel(
            jobs=jobs,
            samples=len(group),
            load=round(median(sample.load for sample in group), 2),
            load_per_core=round(median(sample.load / sample.cores for sample in group), 3),
            pressured_share=round(fmean(sample.pressured for sample in group), 3),
            enough=len(group) >= MIN_SAMPLES,
        )
        for jobs, group in sorted(by_jobs.items())
    ]


def suggest(levels: Sequence[LoadLevel], ceiling: int, max_load_per_core: float) -> Suggestion:
    """Suggest a lower ceiling if the host is strained, or a higher one if cores would stay free."""
    known = [level for level in levels if level.jobs and level.enough]
    if not known:
        return Suggestion(None, _NOT_ENOUGH)
    strained = next((level for level in known if _strain(level, max_load_per_core)), None)
    if strained and strained.jobs <= ceiling:
        reason = f"With {counted(strained.jobs, 'job')}, {_strain(strained, max_load_per_core)}."
        return Suggestion(max(1, strained.jobs - 1), reason)
    sound = [level for level in known if not strained or level.jobs < strained.jobs]
    easy_load = min(EASY_LOAD_PER_CORE, max_load_per_core)
    easy = [level for level in sound if level.load_per_core <= easy_load]
    if easy and easy[-1].jobs > ceiling:
        return Suggestion(easy[-1].jobs, f"{_measured(easy[-1])}, so cores are still free.")
    top = known[-1]
    one_more = top.load_per_core * (top.jobs + 1) / top.jobs
    if top.jobs == ceiling and one_more <= easy_load and not top.pressured_share:
        return Suggestion(ceiling + 1, f"{_measured(top)}, so one more job should fit.")
    if top.jobs < ceiling:
        return Suggestion(ceiling, f"{_measured(top)}, and the host has seldom run more jobs.")
    nearest = next(level for level in known if level.jobs >= ceiling)
    return Suggestion(ceiling, f"{_measured(nearest)}, which leaves no clear room for more.")


def _strain(level: LoadLevel, max_load_per_core: float) -> str | None:
    if level.load_per_core > max_load_per_core:
        return (
            f"the median load is {level.load_per_core:.2f} per core, "
            f"above the limit of {max_load_per_core:g}"
        )
    if level.pressured_share > 0.5:
        return f"memory is under pressure {level.pressured_share:.0%} of the time"
    return None


def _measured(level: LoadLevel) -> str:
    return (
        f"With {counted(level.jobs, 'job')}, the median load is {level.load_per_core:.2f} per core"
    )
