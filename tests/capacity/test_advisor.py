import asyncio
import os
import time
from contextlib import suppress

import psutil
import pytest

from app.capacity.child import ChildFailed, in_child
from app.capacity.forecast.model import Score
from app.capacity.series import DAY, HOUR, WEEK, RepoPool
from app.model.job import CronLine
from tests.capacity.builders import MONDAY, REPO_POOL
from tests.support.waiting import eventually


def children():
    return [p for p in psutil.Process().children() if "app.child" in " ".join(p.cmdline())]


async def test_history_becomes_advice_and_no_process_is_left(site):
    hours = [MONDAY - n * HOUR for n in range(1, 13)]
    await site.ran(*hours, *hours)
    await site.ran(*hours, labels=["ubuntu-latest"])
    await site.ran(hours[0], labels=["xcode"])
    advisor = site.advisor()
    await advisor.refresh()
    assert advisor.wants == {("ci", 1): 2}
    assert {line: s.jobs for line, s in advisor.advice.sizings.items()} == {
        REPO_POOL: 24,
        RepoPool(1, None): 1,
    }
    assert not children()


async def test_history_is_read_again_only_when_something_has_changed(site, analyses):
    advisor = site.advisor()
    task = asyncio.create_task(advisor.run())
    await site.clock.advance(60)
    assert advisor.advice.at and not analyses
    await site.ran(MONDAY)
    await site.clock.advance(120)
    assert len(analyses) == 1
    await site.settings.store("pools.ci.max_per_repo", 1)
    await site.clock.advance(120)
    assert len(analyses) == 2
    task.cancel()


async def test_a_failed_reading_is_reported_and_the_wants_from_before_a_restart_hold(
    site, analyses
):
    await site.ran(*(MONDAY - n * HOUR for n in range(1, 30)))
    await site.advisor().refresh()
    await site.database.write("ALTER TABLE forecasts RENAME TO away")
    advisor = site.advisor()
    await advisor.load()
    task = asyncio.create_task(advisor.run())
    await site.clock.advance(20)
    assert "could not be read" in advisor.problem
    assert advisor.wants == {("ci", 1): 1}
    await site.database.write("ALTER TABLE away RENAME TO forecasts")
    await site.clock.advance(20)
    assert advisor.problem is None
    task.cancel()


async def test_the_forecast_is_scored_only_after_its_hour_and_only_while_it_watched(site, analyses):
    past = [MONDAY + hour * HOUR - weeks * WEEK for hour in (1, 2) for weeks in (1, 2, 3)]
    await site.ran(*past, *past)
    advisor, scores = site.advisor(), []
    for hour in range(5):
        if hour in (0, 1, 3):
            await site.ran(*[MONDAY + hour * HOUR] * 2)
        await advisor.refresh()
        scores.append(advisor.score)
        await site.clock.advance(HOUR)
    assert scores == [Score(), Score(), Score(1), Score(1, 1), Score(1, 1, 1)]

    await site.ran(*[MONDAY + 2 * HOUR] * 2, duration=2.9 * HOUR)  # known only once they end
    await advisor.refresh()
    assert advisor.score == Score(2, 0, 1)

    assert await advisor.prune(site.clock.now(), 100) == 0
    await site.clock.advance(40 * DAY)
    assert await advisor.prune(site.clock.now(), 2) == 2


async def test_cron_lines_count_with_no_history_and_bad_ones_are_named(site, analyses):
    ours, hosted = ("self-hosted",), ("ubuntu-latest",)
    lines = [
        CronLine(1, "nightly.yml", "30 0 * * 1", None, (ours, ours, hosted)),
        CronLine(1, "links.yml", "0 5 * * *", None, (hosted,)),
        CronLine(1, "matrix.yml", "0 7 * * 1", None, ((),)),
        CronLine(1, "broken.yml", "0 25 * * *", None, (ours,)),
    ]
    await site.demand.backfills.save_cron_lines(1, lines, MONDAY)
    advisor = site.advisor()
    await advisor.refresh()
    assert [(w.start - MONDAY, w.peak) for w in advisor.advice.windows] == [(1800, 2)]
    assert ["broken.yml" in fault for fault in advisor.advice.cron_faults] == [True]

    await site.ran(MONDAY - DAY)  # which shows where a job with unread labels will go
    await advisor.refresh()
    assert [w.schedule.workflow for w in advisor.advice.windows] == ["nightly.yml", "matrix.yml"]


async def test_a_second_runner_is_remembered_after_it_has_gone(site, analyses):
    split = MONDAY - 2 * DAY
    await site.ran(*(split - n * HOUR for n in range(1, 25)), wait=900)
    await site.ran(*(split + n * HOUR for n in range(24)), wait=4)
    await site.has_runner("first", MONDAY - 90 * DAY)
    await site.has_runner("passing", MONDAY - 9 * DAY, kind="ephemeral")
    await site.has_runner("second", split, kind="persistent")
    await site.advisor().refresh()
    await site.database.write("DELETE FROM runners")
    advisor = site.advisor()
    await advisor.refresh()
    (second,) = advisor.advice.second_runners
    assert (second.added_at, second.before.wait_p90_s, second.after.wait_p90_s) == (split, 900, 4)


def linger(progress):
    progress(os.nice(0))
    time.sleep(600)


def die(_progress):
    os._exit(1)


@pytest.fixture
def importable(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))


async def test_a_child_has_low_priority_and_ends_with_its_call(importable):
    heard = []
    task = asyncio.create_task(in_child(linger, heard.append))
    await eventually(lambda: heard)
    assert heard[0] >= min(os.nice(0) + 10, 19)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert not children()


async def test_a_child_that_dies_is_a_failure_and_not_a_hang(importable):
    with pytest.raises(ChildFailed, match="ended early"):
        await in_child(die)
