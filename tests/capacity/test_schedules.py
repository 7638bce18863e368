from datetime import UTC, datetime

import pytest

from app.capacity.forecast.schedules import busy_repos, schedule_text, scheduled_warmth
from app.capacity.series import DAY, HOUR
from app.model.directory import Repo, RepoDirectory
from tests.capacity.builders import MONDAY, settings_with

OFFICE = {"days": ["mon", "fri"], "start": "08:00", "end": "18:00", "min": 2}
NIGHT = {"start": "22:00", "end": "02:00", "min": 1, "timezone": "Europe/Berlin"}
AFTER_SUMMER = datetime(2025, 10, 25, 12, tzinfo=UTC).timestamp() - MONDAY


@pytest.mark.parametrize(
    ("schedule", "at", "text"),
    [
        ([OFFICE], 9 * HOUR, "2 warm until 18:00; next Fri 08:00 (UTC)"),
        ([OFFICE], 5 * DAY, "2 warm from Mon 08:00 (UTC)"),
        ([OFFICE | {"days": ["mon"]}], 9 * HOUR, "2 warm until 18:00; next Mon 08:00 (UTC)"),
        ([NIGHT], 23 * HOUR, "1 warm until 02:00; next Tue 22:00 (Europe/Berlin)"),
        ([OFFICE, NIGHT], 9 * HOUR, "2 warm until 18:00 (UTC); next Mon 22:00 (Europe/Berlin)"),
        (
            [OFFICE | {"timezone": "Europe/Berlin"}],
            AFTER_SUMMER,
            "2 warm from Mon 08:00 (Europe/Berlin)",
        ),
        ([], 0, None),
    ],
)
def test_a_schedule_says_what_it_does_now_and_next(schedule, at, text):
    pool = settings_with(pool={"schedule": schedule}).pools["ci"]
    assert schedule_text(pool, MONDAY + at) == text


@pytest.mark.parametrize(
    ("pool", "at", "runners"),
    [
        ({}, 9, {1: 2, 2: 1}),
        ({}, 19, {}),
        ({"allow_public": True}, 9, {4: 3}),
        ({"repos": ["acme/*", "!acme/r1", "!acme/r2"]}, 9, {3: 3}),
        ({"repos": ["acme/r1"]}, 9, {}),
        ({"scope": "org"}, 9, {}),
    ],
)
def test_a_wildcard_pool_shares_its_warm_runners_among_the_repos_busiest_then(pool, at, runners):
    morning, night = MONDAY - 7 * DAY + 9 * HOUR, MONDAY - 7 * DAY
    peaks = {1: {morning: 5}, 2: {morning: 3}, 3: {night: 50}, 4: {morning: 40}}
    directory = RepoDirectory({}, {id: Repo(id, f"acme/r{id}", 9, private=id != 4) for id in peaks})
    settings = settings_with(pool={"schedule": [OFFICE | {"min": 3}], **pool})
    busy = {"ci": busy_repos(peaks, settings.pools["ci"])}
    warm = scheduled_warmth(busy, directory, settings, MONDAY + at * HOUR)
    assert {each.target.id: each.runners for each in warm} == runners
