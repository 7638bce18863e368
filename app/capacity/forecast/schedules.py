"""Describes a pool's schedule, and chooses the repos to keep warm if the pool names none."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from app.capacity.series import HOUR
from app.model.directory import RepoDirectory
from app.model.reason import because
from app.model.units import counted
from app.planner.snapshot import Warm
from app.settings import Pool, Settings
from app.settings.pools import WEEKDAYS, Window

REPOS_KEPT = 50

# This gives how busy each repo is, by pool, then by schedule window, and then by repo id.
BusyRepos = Mapping[str, Mapping[Window, Mapping[int, float]]]


class WarmCode(StrEnum):
    """The reason codes of requests to keep runners warm."""

    SCHEDULE = "schedule"
    FORECAST = "forecast"


def warms_busiest(pool: Pool) -> bool:
    return bool(pool.schedule) and pool.scope == "repo" and not pool.named_repos


def busy_repos(
    peaks: Mapping[int, Mapping[int, int]], pool: Pool
) -> dict[Window, dict[int, float]]:
    """Return how busy the busiest repos are in each window of the pool's schedule.

    `peaks` holds each repo's most jobs at once, by hour. Hours outside a window only break ties.
    """
    hours = {hour for by_hour in peaks.values() for hour in by_hour}
    busy = {}
    for window in pool.schedule:
        inside = {h for h in hours if any(map(window.is_open, range(h, h + HOUR, HOUR // 4)))}
        weights = {
            repo_id: sum(peak * (1 if hour in inside else 0.001) for hour, peak in by_hour.items())
            for repo_id, by_hour in peaks.items()
        }
        busy[window] = dict(sorted(weights.items(), key=lambda item: -item[1])[:REPOS_KEPT])
    return busy


def scheduled_warmth(
    busy: BusyRepos, directory: RepoDirectory, settings: Settings, now: float
) -> Iterator[Warm]:
    for name, pool in settings.pools.items():
        if warms_busiest(pool) and (window := open_window(pool.schedule, now)):
            weights = {
                id: weight
                for id, weight in busy.get(name, {}).get(window, {}).items()
                if (repo := directory.repos.get(id))
                and pool.serves(repo.name)
                and (repo.private or pool.allow_public)
                and not repo.archived
            }
            for id, runners in _shared_out(window.min, weights, pool.max_per_repo).items():
                repo = directory.repos[id]
                reason = because(WarmCode.SCHEDULE, repo=repo.name, until=closes_at(window, now))
                yield Warm(name, repo.target("repo"), runners, reason)


def _shared_out(runners: int, weights: Mapping[int, float], most: int | None) -> Counter[int]:
    """Share the runners among repos in proportion to `weights`, by the highest-averages method."""
    shares: Counter[int] = Counter()
    for _ in range(runners):
        if takers := [id for id in weights if most is None or shares[id] < most]:
            shares[max(takers, key=lambda id: weights[id] / (shares[id] + 1))] += 1
    return shares


def open_window(schedule: Sequence[Window], now: float) -> Window | None:
    """Return the open window with the highest `min`, or None if no window is open."""
    return max((w for w in schedule if w.is_open(now)), key=lambda w: w.min, default=None)


def closes_at(window: Window, now: float) -> float:
    return next(at for at in _daily(window, "end", now))


def opens_at(window: Window, now: float) -> float | None:
    times = _daily(window, "start", now)
    local = ((at, datetime.fromtimestamp(at, window.timezone)) for at in times)
    return next((at for at, when in local if WEEKDAYS[when.weekday()] in window.days), None)


def _daily(window: Window, edge: str, now: float) -> Iterator[float]:
    today = datetime.fromtimestamp(now, window.timezone).date()
    for days in range(8):
        when = datetime.combine(today + timedelta(days), getattr(window, edge), window.timezone)
        if when.timestamp() > now:
            yield when.timestamp()


def schedule_text(pool: Pool, now: float, counts: tuple[int, int] | None = None) -> str | None:
    """Return a summary such as "2 of 4 warm until 18:00; next Fri 08:00 (Europe/Berlin)".

    `counts` says how many runners exist for the open window, and how many it asks for in all.
    """
    coming = [(at, window) for window in pool.schedule if (at := opens_at(window, now))]
    if not coming:
        return None
    at, following = min(coming, key=lambda pair: pair[0])
    start = f"{datetime.fromtimestamp(at, following.timezone):%a %H:%M} ({following.timezone})"
    if (window := open_window(pool.schedule, now)) is None:
        return f"{following.min} warm from {start}"
    zone = "" if window.timezone == following.timezone else f" ({window.timezone})"
    runners, wanted = counts or (window.min, window.min)
    count = f"{runners} of {wanted}" if runners < wanted else runners
    return f"{count} warm until {window.end:%H:%M}{zone}; next {start}"


def window_text(window: Window) -> str:
    days = "Every day" if set(window.days) == set(WEEKDAYS) else ", ".join(window.days).title()
    hours = f"{window.start:%H:%M} to {window.end:%H:%M} ({window.timezone})"
    return f"{days}, {hours}: {counted(window.min, 'runner')}"
