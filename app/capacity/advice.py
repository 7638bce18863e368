"""All that a fleet's history has to say, in a form that is small enough to keep in memory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from app.capacity.forecast.model import Prediction, Schedule, Score, heat_map, predict, score
from app.capacity.sizing.ceiling import Level
from app.capacity.sizing.runners import Side, Sizing, before_and_after, size, together
from app.capacity.work import HOUR, JobSeries, Line, hour_of, hourly_peaks
from app.settings import Settings

WINDOWS_LISTED = 8


class SecondRunner(NamedTuple):
    repo_id: int
    added_at: float
    before: Side
    after: Side


@dataclass(frozen=True)
class Evidence:
    lines: Mapping[Line, JobSeries]
    repo_names: Mapping[int, str]
    levels: Mapping[str, Sequence[Level]]  # by host
    second_runners: Mapping[int, float]  # when each repo gained one
    schedules: Sequence[Schedule]
    cron_faults: Sequence[str]
    predicted: Mapping[int, Mapping[Line, int]]  # peaks, for the past hours that are to be scored


@dataclass(frozen=True)
class Advice:
    at: float | None = None  # None until the history has been read
    repo_names: Mapping[int, str] = field(default_factory=dict)
    sizings: Mapping[Line, Sizing] = field(default_factory=dict)
    together: int | None = None  # `want` for the jobs of all pools as one
    levels: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    second_runners: Sequence[SecondRunner] = ()  # the latest first
    windows: Sequence[Prediction] = ()  # the soonest, and all that pre-warming may soon act on
    heat_map: Sequence[Sequence[int]] = field(default_factory=lambda: heat_map(()))
    cron_faults: Sequence[str] = ()
    scores: Mapping[int, Score] = field(default_factory=dict)  # by hour

    @property
    def wants(self) -> dict[tuple[str, int], int]:
        return {
            (line.pool, line.repo_id): sizing.want
            for line, sizing in self.sizings.items()
            if line.pool and sizing.want
        }


def advise(evidence: Evidence, settings: Settings, now: float) -> Advice:
    lines = evidence.lines
    sizings = {line: size(series, now, _cap(line, settings)) for line, series in lines.items()}
    pooled = [series for line, series in lines.items() if line.pool]
    enough = any(line.pool and sizing and sizing.want for line, sizing in sizings.items())
    peaks = {line: hourly_peaks(series.spans()) for line, series in lines.items()}
    week = predict(peaks, evidence.schedules, hour_of(now))
    coming = [window for window in week if window.start > now]
    soon = sum(window.start < now + settings.prewarm.lead + 2 * HOUR for window in coming)
    return Advice(
        at=now,
        repo_names=evidence.repo_names,
        sizings={line: sizing for line, sizing in sizings.items() if sizing},
        together=together(pooled, now) if enough else None,
        levels=evidence.levels,
        second_runners=sorted(_second_runners(evidence, now), key=lambda s: -s.added_at),
        windows=coming[: max(soon, WINDOWS_LISTED)],
        heat_map=heat_map(week),
        cron_faults=evidence.cron_faults[:WINDOWS_LISTED],
        scores={hour: score(lines, peaks, hour) for hour, lines in evidence.predicted.items()},
    )


def _cap(line: Line, settings: Settings) -> int | None:
    pool = settings.pools.get(line.pool or "")
    return pool.max_per_repo if pool and pool.scope == "repo" else None


def _second_runners(evidence: Evidence, now: float) -> Iterable[SecondRunner]:
    by_repo = defaultdict(list)
    for line, series in evidence.lines.items():
        by_repo[line.repo_id].append(series)
    for repo_id, at in evidence.second_runners.items():
        if repo_id in by_repo:
            yield SecondRunner(repo_id, at, *before_and_after(by_repo[repo_id], at, now))
