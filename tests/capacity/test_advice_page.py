"""The Capacity and Schedules pages claim only what the history and the fleet support."""

import time
from dataclasses import replace

import pytest
from playwright.async_api import expect

from app.capacity.learner import learn
from app.capacity.series import HOUR, hour_of
from app.model.job import Job, Status
from app.model.size import kind_of
from app.store.database import Database
from app.store.file import FILE_NAME
from app.store.jobs import JobRecord, save_work
from app.store.sizes import SizeStore
from app.store.usage import JobUsage, UsageStore
from tests.support.browser import sign_in
from tests.support.hurried import Hurried
from tests.support.pretend import PretendBackend
from tests.support.waiting import eventually

DURATION = 120
WITH_TOTALS = b"""repo;labels;queued_at;duration_s
acme/web;build;1.9.2025 10:00;5:00:00
Total;;;5:00:00
"""
ROOM_FOR_THREE = {
    "hosts": {"local": {"ceiling": None, "total_cpus": 12, "total_memory": "28GB"}},
    "pools": {"build": {"cpus": 3, "memory": "8GB"}},
}


@pytest.fixture
async def daemon(tmp_path, analyses, monkeypatch):
    async with Hurried(tmp_path) as daemon:
        PretendBackend.install(daemon.sim, monkeypatch)
        yield daemon


async def ran(daemon, bursts, apart, waits):
    """Store bursts of small jobs. Each burst has a job for each of `waits`."""
    start, repo = hour_of(time.time()) - 12 * HOUR, daemon.repo
    times = [(start + nth * apart, wait) for nth in range(bursts) for wait in waits]
    test = Job(0, repo.id, 1, "test", ("build",), Status.COMPLETED, 0, conclusion="success")
    jobs = [
        replace(test, id=id, queued_at=at, started_at=at + wait, completed_at=at + wait + DURATION)
        for id, (at, wait) in enumerate(times, 1)
    ]
    daemon.state_dir.mkdir(mode=0o700, exist_ok=True)
    async with Database.open(daemon.state_dir / FILE_NAME) as database:
        await database.write(
            "INSERT OR IGNORE INTO repos (id, name) VALUES (?, 'acme/web')", [repo.id]
        )
        await save_work(database, [JobRecord(job, ()) for job in jobs], {}, [], [])
        usage = JobUsage("build", "local", DURATION / 2, 500_000_000)
        await UsageStore(database).put({job.id: usage for job in jobs})
        sizes, kind = SizeStore(database), kind_of(jobs[0])
        await sizes.put({kind: await learn(sizes, kind)}, time.time())


async def visit(daemon, page, path):
    await eventually(lambda: daemon.services.advisor.recommendations)
    await sign_in(page, daemon, path)


async def test_smaller_sizes_are_advised_applied_and_undone(daemon, page):
    await ran(daemon, 6, HOUR, [8, 8, 8, 135, 135, 135])
    async with daemon.running(**ROOM_FOR_THREE):
        await visit(daemon, page, "/capacity")
        advice = "Give the jobs of pool build smaller sizes: p90 wait falls from 2m20s to 10s."
        await expect(page.locator("#advice strong")).to_have_text([advice])
        assert advice in (await daemon.cli("history", "capacity")).stdout

        for button, memory in (("Apply", None), ("Undo", 8 * 10**9)):
            async with page.expect_navigation():
                await page.get_by_role("button", name=button).click()
            assert daemon.services.settings.current.pools["build"].memory == memory
        await expect(page.get_by_text("pools.build.memory is 8GB again.")).to_be_visible()

        await page.locator("#advice").get_by_role("link", name="pools.build.memory").click()
        await expect(page.locator(":target")).to_contain_text("The memory reserved for each job")
        await page.goto("about:blank")


async def test_no_advice_comes_from_five_minutes_or_from_a_replay_that_disagrees(daemon, page):
    waits = [0, 1, 2, 4, 5, 6]
    await ran(daemon, 6, 60, waits)
    async with daemon.running(**ROOM_FOR_THREE):
        await visit(daemon, page, "/capacity")
        await expect(page.locator(".answer")).to_contain_text("not enough history yet")
        await expect(page.locator("#advice .card")).to_have_count(0)
        await page.goto("about:blank")

    await ran(daemon, 6, HOUR, waits)
    async with daemon.running():
        await visit(daemon, page, "/capacity")
        mismatch = ", but it really was 6s. The jobs may have had other runners"
        await expect(page.locator(".answer")).to_contain_text(mismatch)
        await expect(page.locator("#advice .card")).to_have_count(0)
        await page.get_by_role("button", name="Replay").click()
        await expect(page.locator("#outcome .warn")).to_contain_text(mismatch)
        for command in (["history", "capacity"], ["whatif"]):
            assert mismatch in (await daemon.cli(*command)).stdout

        upload = {"name": "week.csv", "mimeType": "text/csv", "buffer": WITH_TOTALS}
        await page.get_by_label("CSV trace").set_input_files(upload)
        await page.get_by_role("button", name="Replay").click()
        await expect(page.locator("#outcome")).to_contain_text("1 job over 0s from week.csv")
        await expect(page.locator("#outcome .warn")).to_have_count(0)
        await page.goto("about:blank")


async def test_a_schedule_shows_the_runners_that_exist_and_what_limits_them(daemon, page):
    await ran(daemon, 1, HOUR, [5])
    async with daemon.running():
        await visit(daemon, page, "/schedules")
        await page.get_by_label("Warm runners").fill("4")
        await page.get_by_label("Until").fill("08:00")
        await page.get_by_label("Sat").check()
        await page.get_by_label("Sun").check()
        await page.get_by_label("Time zone").fill("Berlin")
        await page.get_by_role("button", name="Add", exact=True).click()
        await expect(page.locator("#schedules [role=alert]")).to_contain_text("timezone")
        await page.get_by_label("Time zone").fill("Europe/Berlin")
        await page.get_by_role("button", name="Add", exact=True).click()

        summary = "build: 2 of 4 warm until 08:00; next"
        for words in (summary, "2 of 4 for acme/web", "at the ceiling of 2"):
            await expect(page.locator("#schedules")).to_contain_text(words)
        await expect(page.get_by_role("link", name="hosts.local.ceiling")).to_be_visible()
        assert summary in await daemon.get("/runners")
        assert "at the ceiling of 2" in (await daemon.cli("history", "capacity")).stdout

        await daemon.set("hosts.local.ceiling", 4)
        await expect(page.locator("#schedules")).to_contain_text("build: 4 warm until 08:00")
        await expect(page.locator("#schedules .warn")).to_have_count(0)
        await page.get_by_role("button", name="Remove Every day").click()
        await expect(page.get_by_text("No pool has a schedule")).to_be_visible()
        assert daemon.services.settings.current.pools["build"].schedule == ()
        await page.goto("about:blank")
