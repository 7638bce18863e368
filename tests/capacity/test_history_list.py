"""`stablehand history list`, which reads the database without a daemon."""

import time
from datetime import UTC, datetime

import pytest

from app.model.instance import Incident, IncidentType
from app.model.job import JobStep
from app.store.steps import saving_steps
from app.store.usage import JobUsage, UsageStore

HOUR = 3600
NOW = time.time()


@pytest.fixture
async def site(site):
    """Job 1 failed three days ago. Jobs 2 to 6 ran last night, and only job 2 succeeded."""
    await site.database.write("INSERT INTO repos VALUES (2, 'acme/web', 9, 1, 0, 1)")
    await site.ran(NOW - 72 * HOUR, conclusion="failure")
    await site.ran(NOW - 9 * HOUR)
    await site.ran(NOW - 8 * HOUR, conclusion="failure", name="unit\x1b[2J", workflow="CI")
    await site.ran(NOW - 7 * HOUR, conclusion="timed_out", repo_id=2)
    await site.ran(NOW - 6 * HOUR, conclusion="failure", runner_name="one")
    await site.ran(NOW - 5 * HOUR, conclusion="cancelled")
    usage = UsageStore(site.database)
    greedy = Incident(IncidentType.OVER_SIZE, 9 * 10**8, 3 * 10**8)
    await usage.put({4: JobUsage("ci", "mini", incident=greedy), 5: JobUsage("ci", "local")})
    await usage.put_death(5, "one", "Its runner died.")
    await site.database.write_all(saving_steps({3: [JobStep("Test", 1, 2, "failure")]}))
    return site


def stamp(hours_ago, form):
    return f"{datetime.fromtimestamp(NOW - hours_ago * HOUR, UTC):{form}}"


async def test_last_nights_failures_are_listed_with_their_reasons(site):
    out = site.cli("history", "list", "--failed", "--since", "12h").out
    _, died, greedy, plain = out.splitlines()
    assert died.split()[0::3][:2] == ["5", "Failed"]
    assert died.endswith("Its runner died.")
    assert "Timed out" in greedy
    assert "it used 900MB" in greedy
    assert plain.endswith("It ended in `Test`.")
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ([], [6, 5, 4, 3, 2, 1]),
        (["--failed"], [5, 4, 3, 1]),
        (["--conclusion", "failure", "--repo", "app", "--limit", "2"], [5, 3]),
        (["--failed", "--host", "mini"], [4]),
        (["--workflow", "ci"], [3]),
        (["--pool", "ci", "--until", "6.5 hours ago"], [4]),
        (["--until", stamp(71.97, "%Y-%m-%d")], [1]),
        (["--since", stamp(5.5, "%Y-%m-%d %H:%M")], [6]),
        (["--since", stamp(3.5, "%Y-%m-%dT%H:%M+02:00")], [6]),
        (["--repo", "\udcff"], []),
    ],
)
async def test_filters_narrow_the_list(site, options, ids):
    found = site.cli("history", "list", *options, "--json").json
    assert [job["id"] for job in found["jobs"]] == ids


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--since", "last night"], 'write it like "12h"'),
        (["--until", "2027-02-30"], "--until: '2027-02-30' is not a time"),
        (["--since", "1h", "--until", "2h"], "--since is later than --until"),
        (["--conclusion", "red"], "must be one of success, failure"),
        (["--failed", "--conclusion", "success"], "either"),
    ],
)
async def test_a_mistake_is_named(site, options, words):
    assert words in site.cli("history", "list", *options).failure
