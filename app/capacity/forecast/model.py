"""Predicts bursts of jobs from a table by weekday and hour, and scores the predictions.

Weekdays and hours are in UTC, and only a cron line has a time zone of its own. A forecast reads
only the weeks before the moment at which it is made.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, tzinfo
from statistics import median_low
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from app.capacity.series import DAY, HOUR, WEEK, RepoPool, hour_of

BURST = 2  # An hour with at least this many jobs at once has a burst.
WEEKS_NEEDED = 3
WEEKS_READ = 8

SCORED_PERIOD = 28 * DAY
MIN_PRECISION = 0.70
MIN_RECALL = 0.50
MIN_WINDOWS = 20

# This gives the most jobs at once in each hour, by the hour's start.
Peaks = Mapping[RepoPool, Mapping[int, int]]


class CronTrigger(NamedTuple):
    """A cron line, and the jobs that its workflow gives one pool."""

    repo_pool: RepoPool
    cron: str
    zone: tzinfo
    workflow: str
    jobs: int


class Prediction(NamedTuple):
    """A prediction for the hour in which `start` falls."""

    start: float
    repo_pool: RepoPool
    peak: int
    weeks: int  # This many past weeks had a burst at this time.
    schedule: CronTrigger | None = None

    @property
    def confidence(self) -> Literal["medium", "high"]:
        return "high" if self.schedule or self.weeks >= 2 * WEEKS_NEEDED else "medium"

    @property
    def basis(self) -> str:
        seen = f"a burst in {self.weeks} of the last {WEEKS_READ} weeks"
        if not self.schedule:
            return seen
        cron = f"cron {self.schedule.cron} ({self.schedule.zone}) in {self.schedule.workflow}"
        return f"{cron}, and {seen}" if self.weeks else cron


class Score(NamedTuple):
    hits: int = 0
    false_alarms: int = 0
    missed: int = 0  # This many bursts were not predicted.

    @property
    def windows(self) -> int:
        return self.hits + self.false_alarms + self.missed

    @property
    def precision(self) -> float | None:
        predicted = self.hits + self.false_alarms
        return self.hits / predicted if predicted else None

    @property
    def recall(self) -> float | None:
        bursts = self.hits + self.missed
        return self.hits / bursts if bursts else None

    @property
    def is_proven(self) -> bool:
        accurate = (self.precision or 0) >= MIN_PRECISION and (self.recall or 0) >= MIN_RECALL
        return accurate and self.windows >= MIN_WINDOWS


def cron_fault(cron: str, timezone: str | None) -> str | None:
    """Return why a cron line cannot be used, or None if it can."""
    try:
        zone = ZoneInfo(timezone or "UTC")
    except (KeyError, ValueError, OSError):
        return "its time zone is unknown"
    try:
        CronSim(cron, datetime.fromtimestamp(0, zone))
    except CronSimError as error:
        return str(error).lower()
    return None if len(cron.split()) == 5 else "it needs five fields"


def predict(peaks: Peaks, schedules: Iterable[CronTrigger], start: int) -> list[Prediction]:
    """Return the predictions for the week that begins at the hour `start`, soonest first."""
    windows = {
        (hour_of(window.start), key): window
        for key, by_hour in peaks.items()
        for window in _learned(key, by_hour, start)
    }
    scheduled: dict[tuple[int, RepoPool], Prediction] = {}
    for schedule in schedules:
        for at in _first_in_each_hour(schedule, start):
            key = (hour_of(at), schedule.repo_pool)
            known = (
                scheduled.get(key) or windows.get(key) or Prediction(at, schedule.repo_pool, 0, 0)
            )
            if key not in scheduled or at < known.start:
                known = known._replace(start=at, schedule=schedule)
            scheduled[key] = known._replace(peak=max(known.peak, schedule.jobs))
    return sorted((windows | scheduled).values(), key=lambda w: (w.start, w.repo_pool.repo_id))


def _learned(key: RepoPool, peaks: Mapping[int, int], start: int) -> Iterator[Prediction]:
    first = start - WEEKS_READ * WEEK
    bursts_by_hour_of_week = defaultdict(list)
    for hour, peak in peaks.items():
        if peak >= BURST and first <= hour < start:
            bursts_by_hour_of_week[hour % WEEK].append(peak)
    for hour in range(start, start + WEEK, HOUR):
        seen = bursts_by_hour_of_week[hour % WEEK]
        if len(seen) >= WEEKS_NEEDED:
            yield Prediction(hour, key, median_low(seen), len(seen))


def _first_in_each_hour(schedule: CronTrigger, start: int) -> Iterator[float]:
    hour = start
    while hour < start + WEEK:
        fires = next(CronSim(schedule.cron, datetime.fromtimestamp(hour - 1, schedule.zone)), None)
        if fires is None or (at := fires.timestamp()) >= start + WEEK:
            return
        if at >= hour:  # The time can be earlier when the clocks go back and an hour repeats.
            yield at
        hour = max(hour, hour_of(at)) + HOUR


def score(predicted: Mapping[RepoPool, int], peaks: Peaks, hour: int) -> Score:
    """Compare one hour's predicted peaks with the real peaks.

    A cron line can predict a single job, and then a single job counts as a hit.
    """
    came = {key: by_hour[hour] for key, by_hour in peaks.items() if hour in by_hour}
    hits = sum(came.get(key, 0) >= min(peak, BURST) for key, peak in predicted.items())
    missed = sum(peak >= BURST and key not in predicted for key, peak in came.items())
    return Score(hits, len(predicted) - hits, missed)


def expected_by_hour(windows: Iterable[Prediction]) -> dict[int, dict[RepoPool, int]]:
    expected: dict[int, dict[RepoPool, int]] = defaultdict(dict)
    for window in windows:
        expected[hour_of(window.start)][window.repo_pool] = window.peak
    return dict(expected)


def score_week(peaks: Peaks, start: int) -> dict[int, Score]:
    """Predict a past week from the weeks before it alone, and score each of its hours."""
    expected = expected_by_hour(predict(peaks, (), start))
    hours = range(start, start + WEEK, HOUR)
    return {hour: score(expected.get(hour, {}), peaks, hour) for hour in hours}


def heat_map(windows: Iterable[Prediction]) -> list[list[int]]:
    """Return the expected jobs at once in all repos, by weekday from Monday and then by hour."""
    days = [[0] * 24 for _ in range(7)]
    for window in windows:
        when = datetime.fromtimestamp(window.start, UTC)
        days[when.weekday()][when.hour] += window.peak
    return days
