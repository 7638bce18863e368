"""Monthly totals, and the search of finished jobs."""

import csv
import sqlite3
from contextlib import closing
from importlib.resources import files

import pytest

from app.capacity.series import DAY
from app.store.history_search import HistoryFilter, search
from app.store.usage import JobUsage, UsageStore
from tests.capacity.builders import MONDAY

SEPTEMBER = ("usage", "--month", "2025-09")


@pytest.fixture
async def site(site):
    """Jobs 1 to 6. The first ended in August, and the last ran on one of GitHub's runners."""
    await site.database.write("INSERT INTO repos VALUES (2, 'acme/web', 9, 1, 0, 1)")
    await site.ran(MONDAY - 200)
    built = await site.ran(MONDAY - 50, MONDAY + DAY, duration=90, workflow="CI")
    await site.ran(MONDAY + 2 * DAY, wait=20, duration=60, repo_id=2, conclusion="failure")
    await site.ran(MONDAY + 2 * DAY, conclusion="skipped")
    await site.ran(MONDAY + 3 * DAY, labels=["ubuntu-latest"])
    usage = UsageStore(site.database)
    await usage.put(dict.fromkeys(built, JobUsage("=ci", "local", 1800)))
    await usage.put_held({built[0]: 30})
    return site


async def test_a_month_adds_up_the_self_hosted_jobs_that_finished_in_it(site):
    report = site.cli(*SEPTEMBER, "--price", "$0,5", "--json").json
    assert [list(row.values()) for row in (*report["rows"], report["total"])] == [
        ["acme/app", 2, 2.5, 1, 2, 20, 2, 0, 0, 3, 1.5],
        ["acme/web", 1, 1, None, 0, 20, 0, 1, 0, 1, 0.5],
        ["Total", 3, 3.5, 1, 2, 20, 2, 1, 0, 4, 2],
    ]
    assert report["minutes_by_day"] == [1, 1.5, 1] + [0] * 27
    table = [line.split() for line in site.cli(*SEPTEMBER, "--by", "host").out.splitlines()]
    assert ["local", "2", "2.5", "1.00", "20s", "2", "0", "0"] in table
    assert "No self-hosted job" in site.cli("usage", "--month", "2024-2").out


@pytest.mark.parametrize(
    ("by", "names"),
    [("workflow", ["acme/app: CI", "acme/web: (none)"]), ("pool", ["'=ci", "(none)"])],
)
async def test_csv_keeps_names_as_text(site, by, names):
    rows = csv.DictReader(site.cli(*SEPTEMBER, "--by", by, "--csv").out.splitlines())
    assert [row["name"] for row in rows] == names


async def test_a_month_outlives_the_retention_of_its_jobs(site):
    def reports():
        return [site.cli(*SEPTEMBER, "--by", by, "--json").json for by in ("workflow", "pool")]

    before = reports()
    await site.database.write("REPLACE INTO jobs SELECT * FROM jobs")  # as the feeds write
    while await site.demand.work.prune(MONDAY + 99 * DAY, 2):
        assert reports() == before
    assert not await site.database.read("SELECT id FROM jobs UNION SELECT job_id FROM job_usage")


async def test_a_pruned_job_that_comes_again_counts_once(site):
    before = site.cli(*SEPTEMBER, "--json").json
    await site.database.write("CREATE TABLE delivered AS SELECT * FROM jobs")
    for _ in range(2):
        await site.demand.work.prune(MONDAY + 99 * DAY, 100)
        await site.database.write("REPLACE INTO jobs SELECT * FROM delivered")
        assert site.cli(*SEPTEMBER, "--json").json == before


@pytest.mark.parametrize(
    "arguments", [("--month", "2025-13"), ("--month", "11"), ("--price", "nan"), ("--price", "-1")]
)
def test_a_bad_month_or_price_gets_an_example(bare, arguments):
    assert "write it like" in bare.cli("usage", *arguments).failure


def test_a_database_of_format_5_is_read_and_left_as_it_is(bare):
    (path := bare.folder / "state" / "stablehand.db").parent.mkdir()
    scripts = sorted(files("app.store").joinpath("migrations").iterdir())[:5]
    with closing(sqlite3.connect(path)) as old:
        old.executescript(
            "".join(script.read_text() for script in scripts)
            + "PRAGMA user_version = 5; INSERT INTO repos (id, name) VALUES (1, 'a/b');"
            "INSERT INTO jobs (repo_id, run_id, name, labels, status, queued_at, started_at, "
            "completed_at) VALUES (1, 1, 'x', '[\"x\"]', 'completed', "
            f"{MONDAY}, {MONDAY}, {MONDAY + 60})"
        )
    before = path.read_bytes()
    assert bare.cli(*SEPTEMBER, "--json").json["total"]["minutes"] == 1
    assert "a/b,x," in bare.cli("history", "export").out
    assert path.read_bytes() == before


async def test_finished_jobs_are_found_by_any_filter_and_in_pages(site):
    for wanted, ids in [
        (HistoryFilter(), [6, 5, 4]),
        (HistoryFilter(before=4), [3, 2, 1]),
        (HistoryFilter(repo="ACME/web"), [4]),
        (HistoryFilter(repo="web"), [4]),
        (HistoryFilter(repo="%"), []),
        (HistoryFilter(workflow="ci"), [3, 2]),
        (HistoryFilter(pool="=ci", before=3), [2]),
        (HistoryFilter(host="local", since=MONDAY + DAY), [3]),
        (HistoryFilter(conclusion="failure"), [4]),
        (HistoryFilter(until=MONDAY), [1]),
        (HistoryFilter(since=MONDAY + 9 * DAY), []),
    ]:
        assert [job["id"] for job in search(site.database.path, wanted, 3)] == ids, wanted
    (held,) = search(site.database.path, HistoryFilter(before=3), 1)
    assert (held["wait_s"], held["duration_s"]) == (35, 60)
