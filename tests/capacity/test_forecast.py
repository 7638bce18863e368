import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from app.capacity.forecast.model import CronTrigger, Score, cron_fault, heat_map, predict, score
from app.capacity.series import DAY, HOUR, WEEK, RepoPool
from tests.capacity.builders import MONDAY, REPO_POOL
from tests.support.needs import corpus

TUESDAY_NINE = MONDAY + DAY + 9 * HOUR


def seen(*peaks):
    """The peaks on past Tuesdays at nine, the latest first."""
    return {REPO_POOL: {TUESDAY_NINE - ago * WEEK: peak for ago, peak in enumerate(peaks, 1)}}


def starts(cron, zone="UTC", week=MONDAY):
    windows = predict({}, [CronTrigger(REPO_POOL, cron, ZoneInfo(zone), "ci.yml", 1)], week)
    return [f"{datetime.fromtimestamp(window.start, UTC):%a %H:%M}" for window in windows]


def test_a_pattern_counts_once_three_distinct_weeks_show_it():
    assert predict(seen(9, 9, 1), [], MONDAY) == []
    (window,) = predict(seen(3, 1, 30, 4), [], MONDAY)
    assert (window.start, window.peak, window.confidence) == (TUESDAY_NINE, 4, "medium")
    assert window.basis == "a burst in 3 of the last 8 weeks"
    assert heat_map([window])[1][9] == 4


def test_confidence_is_high_after_twice_the_weeks():
    assert predict(seen(*[2] * 5), [], MONDAY)[0].confidence == "medium"
    assert predict(seen(*[2] * 6), [], MONDAY)[0].confidence == "high"


@pytest.mark.parametrize(("weeks_later", "utc_hours"), [(2, [8]), (3, [8, 9]), (6, [9])])
def test_a_burst_that_moves_with_the_clocks_is_learned_again_in_utc(weeks_later, utc_hours):
    clocks_went_back = datetime(2025, 10, 27, 9, tzinfo=ZoneInfo("Europe/London"))
    mondays = (clocks_went_back + timedelta(weeks=n) for n in range(-8, weeks_later))
    peaks = {REPO_POOL: {int(monday.timestamp()): 2 for monday in mondays}}
    start = int(clocks_went_back.timestamp()) - 9 * HOUR + weeks_later * WEEK
    assert [(window.start - start) / HOUR for window in predict(peaks, [], start)] == utc_hours


def test_neither_the_future_nor_the_distant_past_is_read():
    peaks = {REPO_POOL: {TUESDAY_NINE + weeks * WEEK: 5 for weeks in (-10, -9, -2, -1, 0, 1)}}
    assert predict(peaks, [], MONDAY) == []


def test_a_cron_line_counts_at_once_and_takes_the_larger_peak():
    schedule = CronTrigger(REPO_POOL, "30 9 * * TUE", UTC, "nightly.yml", 2)
    (alone,) = predict({}, [schedule], MONDAY)
    assert (alone.start, alone.peak, alone.confidence) == (TUESDAY_NINE + 1800, 2, "high")
    (backed,) = predict(seen(6, 6, 6), [schedule], MONDAY)
    assert (backed.start, backed.peak) == (alone.start, 6)
    assert "nightly.yml" in backed.basis
    assert "3 of the last 8 weeks" in backed.basis


def test_cron_lines_are_read_in_full_and_in_their_own_zone():
    assert starts("15 9 * * 1-5") == [f"{day} 09:15" for day in ("Mon", "Tue", "Wed", "Thu", "Fri")]
    assert starts("0 13 1 */2 *") == ["Mon 13:00"]
    assert starts("20/15 0 3 * SUN") == ["Wed 00:20", "Sun 00:20"]
    assert len(starts("*/5 * * * *")) == 168
    assert starts("30 15 * * 3", "America/New_York") == ["Wed 19:30"]
    assert starts("30 15 * * 3", "America/New_York", MONDAY + 13 * WEEK) == ["Wed 20:30"]
    assert starts("30 1 * * 0", "America/New_York", MONDAY + 8 * WEEK) == ["Sun 05:30"]


def test_every_cron_line_of_the_public_workflows_gives_windows():
    workflows = json.loads(corpus("schedules.json").read_text())
    lines = [line for workflow in workflows for line in workflow["schedule"] or ()]
    assert len(lines) > 10
    for line in lines:
        assert cron_fault(line["cron"], line.get("timezone")) is None
        assert starts(line["cron"], line.get("timezone", "UTC"))


@pytest.mark.parametrize(
    ("cron", "zone"),
    [
        ("61 * * * *", None),
        ("@daily", None),
        ("0 0 0 * * *", None),
        ("0 0 30 2 *", None),
        ("0 0 * * *", "Mars/Olympus"),
        ("0 0 * * *", "../etc"),
        ("0 0 * * *", "Europe"),
    ],
)
def test_an_unusable_cron_line_is_named_as_such(cron, zone):
    assert cron_fault(cron, zone)


def test_bursts_that_were_not_predicted_are_scored_too():
    hit, alarm, missed, quiet, single = (RepoPool(id, "ci") for id in range(5))
    came = {hit: 2, alarm: 1, missed: 7, quiet: 1, single: 1}
    peaks = {line: {MONDAY: peak} for line, peak in came.items()}
    assert score({hit: 3, alarm: 3, single: 1}, peaks, MONDAY) == Score(2, 1, 1)


@pytest.mark.parametrize(
    ("counts", "is_open"),
    [((14, 6, 14), True), ((13, 7, 0), False), ((14, 0, 15), False), ((19, 0, 0), False)],
)
def test_the_gate_needs_precision_recall_and_twenty_windows(counts, is_open):
    assert Score(*counts).is_proven is is_open
