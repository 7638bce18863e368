"""Condenses a fleet's history into advice that is small enough to keep in memory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from app.capacity.forecast.model import (
    CronTrigger,
    Peaks,
    Prediction,
    Score,
    heat_map,
    predict,
    score,
)
from app.capacity.forecast.schedules import BusyRepos, busy_repos, warms_busiest
from app.capacity.kinds import KindHistory, KindSummary, summarize
from app.capacity.series import HOUR, JobSeries, RepoPool, hour_of, hourly_peaks
from app.capacity.sizing.ceiling import LoadLevel
from app.capacity.sizing.runners import (
    PERIOD,
    Sizing,
    WaitSummary,
    before_and_after,
    size,
    together,
)
from app.model.size import JobKind
from app.settings import Settings

WINDOWS_LISTED = 8


class SecondRunner(NamedTuple):
    repo_id: int
    added_at: float
    before: WaitSummary
    after: WaitSummary


@dataclass(frozen=True)
class AdviceInputs:
    history: Mapping[RepoPool, JobSeries]
    repo_names: Mapping[int, str]
    levels: Mapping[str, Sequence[LoadLevel]]  # The keys are host names.
    # This maps a repo's id to when the repo gained a second runner.
    second_runners: Mapping[int, float]
    schedules: Sequence[CronTrigger]
    cron_faults: Sequence[str]
    # These are the peaks that were predicted for each past hour that needs a score.
    predicted: Mapping[int, Mapping[RepoPool, int]]
    # These series hold only the jobs of the last 30 days.
    kinds: Mapping[JobKind, KindHistory] = field(default_factory=dict)


@dataclass(frozen=True)
class Advice:
    at: float | None = None  # This is None until the history has been read.
    repo_names: Mapping[int, str] = field(default_factory=dict)
    sizings: Mapping[RepoPool, Sizing] = field(default_factory=dict)
    together: int | None = None  # The jobs of all pools need this many runners if they share them.
    levels: Mapping[str, Sequence[LoadLevel]] = field(default_factory=dict)
    second_runners: Sequence[SecondRunner] = ()  # The latest comes first.
    # These are the next few predictions, including all that pre-warming may soon act on.
    windows: Sequence[Prediction] = ()
    heat_map: Sequence[Sequence[int]] = field(default_factory=lambda: heat_map(()))
    cron_faults: Sequence[str] = ()
    scores: Mapping[int, Score] = field(default_factory=dict)  # The keys are the starts of hours.
    kinds: Sequence[KindSummary] = ()
    busy_repos: BusyRepos = field(default_factory=dict)

    @property
    def wants(self) -> dict[tuple[str, int], int]:
        return {
            (key.pool, key.repo_id): sizing.want
            for key, sizing in self.sizings.items()
            if key.pool and sizing.want
        }


def advise(inputs: AdviceInputs, settings: Settings, now: float) -> Advice:
    history = inputs.history
    sizings = {key: size(series, now, _cap(key, settings)) for key, series in history.items()}
    pooled = [series for key, series in history.items() if key.pool]
    enough = any(key.pool and sizing and sizing.want for key, sizing in sizings.items())
    peaks = {key: hourly_peaks(series.spans()) for key, series in history.items()}
    week = predict(peaks, inputs.schedules, hour_of(now))
    coming = [window for window in week if window.start > now]
    soon = sum(window.start < now + settings.prewarm.lead + 2 * HOUR for window in coming)
    return Advice(
        at=now,
        repo_names=inputs.repo_names,
        sizings={key: sizing for key, sizing in sizings.items() if sizing},
        together=together(pooled, now) if enough else None,
        levels=inputs.levels,
        second_runners=sorted(_second_runners(inputs, now), key=lambda s: -s.added_at),
        windows=coming[: max(soon, WINDOWS_LISTED)],
        heat_map=heat_map(week),
        cron_faults=inputs.cron_faults[:WINDOWS_LISTED],
        scores={hour: score(expected, peaks, hour) for hour, expected in inputs.predicted.items()},
        kinds=summarize(inputs.kinds),
        busy_repos={
            name: busy_repos(_lately(peaks, name, now), pool)
            for name, pool in settings.pools.items()
            if warms_busiest(pool)
        },
    )


def _lately(peaks: Peaks, pool: str, now: float) -> dict[int, dict[int, int]]:
    return {
        key.repo_id: {hour: peak for hour, peak in by_hour.items() if hour >= now - PERIOD}
        for key, by_hour in peaks.items()
        if key.pool == pool and max(by_hour, default=0) >= now - PERIOD
    }


def _cap(key: RepoPool, settings: Settings) -> int | None:
    pool = settings.pools.get(key.pool or "")
    return pool.max_per_repo if pool and pool.scope == "repo" else None


def _second_runners(inputs: AdviceInputs, now: float) -> Iterable[SecondRunner]:
    by_repo = defaultdict(list)
    for key, series in inputs.history.items():
        by_repo[key.repo_id].append(series)
    for repo_id, at in inputs.second_runners.items():
        if repo_id in by_repo:
            yield SecondRunner(repo_id, at, *before_and_after(by_repo[repo_id], at, now))
