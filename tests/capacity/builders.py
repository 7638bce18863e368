"""Small builders that the capacity tests and the benchmark share."""

from datetime import UTC, datetime

from app.capacity.forecast.model import Score, score_week
from app.capacity.series import WEEK, JobSeries, RepoPool, hour_of, hourly_peaks
from app.capacity.whatif.replay import replay
from app.capacity.whatif.scenario import ReplayFleet
from app.model.host import HostReport
from app.settings import Settings
from app.status.wording import explain

MONDAY = int(datetime(2025, 9, 1, tzinfo=UTC).timestamp())
REPO_POOL = RepoPool(1, "ci")


def settings_with(host=None, pool=None, **rest):
    hosts = {"local": {"trust_jobs": True, "ceiling": 2, **(host or {})}}
    return Settings.model_validate({"hosts": hosts, "pools": {"ci": pool or {}}, **rest})


def series_of(jobs):
    series = JobSeries()
    for job in sorted(jobs):
        series.add(*job)
    return series


def outcome_of(work, settings, startup=10, kept=()):
    fleet = ReplayFleet(dict.fromkeys(settings.hosts, HostReport()), startup, kept)
    return replay(work, settings, fleet, lambda _: None).outcome(explain)


def total(scores):
    return Score(*map(sum, zip(*scores, strict=True)))


def weekly_scores(work):
    """One score for each whole week of a one-repo trace."""
    peaks = {REPO_POOL: hourly_peaks((job.queued_at, job.duration) for job in work)}
    starts = range(hour_of(work[0].queued_at), hour_of(work[-1].queued_at) - WEEK, WEEK)
    return [total(score_week(peaks, start).values()) for start in starts]
