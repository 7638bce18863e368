# ruff: noqa: F811
"""The pages of a machine and of a workflow, and what their charts do in a browser."""

import re
import time

import pytest
from playwright.async_api import expect

from app.capacity import recommendations
from app.capacity.demo import seed_demo_history
from app.model.directory import Repo
from app.model.size import UNKNOWN, JobKind
from app.store.database import Database
from app.store.file import FILE_NAME
from tests.support.analysis import spare_the_child
from tests.support.browser import browser, page, sign_in  # noqa: F401
from tests.support.waiting import eventually
from tests.support.web import Visitor, read_token
from tests.web.test_browser import STICKING_OUT

TEST = {"repo": "acme/web", "workflow": "CI", "job": "test (simulated)"}


@pytest.fixture
async def seeded(hurried, monkeypatch):
    """The daemon, with the demo's history of one repo on the host `local`."""
    spare_the_child(monkeypatch.setattr)
    monkeypatch.setattr(recommendations, "JOBS_NEEDED", 10**9)
    hurried.state_dir.mkdir(mode=0o700)
    async with Database.open(hurried.state_dir / FILE_NAME) as database:
        repos = [Repo(hurried.repo.id, "acme/web", None)]
        await seed_demo_history(database, repos, ("build",), "local", time.time())
    machine = {"total_cpus": 8, "total_memory": "16GB", "ceiling": 4}
    pool = {"cpus": 2, "memory": "4GB"}
    async with hurried.running(hosts={"local": machine}, pools={"build": pool}):
        await eventually(lambda: hurried.services.advisor.advice.kinds)
        yield hurried


def chart(page, title):
    return page.get_by_role("group", name=title)


async def test_an_operator_finds_the_job_that_got_hungrier(seeded, page):
    await sign_in(page, seeded, "/workflows")
    await expect(page.get_by_text("1 of 3 jobs changed")).to_be_visible()
    rows = page.locator("tbody tr")
    await expect(rows).to_contain_text(
        [re.compile("Memory rose from 2.*MB to .*MB"), *["steady"] * 2]
    )
    await rows.first.get_by_role("link", name=TEST["job"]).click()
    await expect(page.locator(".answer")).to_contain_text("Memory rose")
    await expect(page.locator("#steps tbody tr").first).to_contain_text("Run tests")
    await expect(page.locator("#size")).to_contain_text("size of pool build comes first")
    await expect(chart(page, "Duration").locator(".dot.bad").first).to_be_visible()

    await reads_a_chart_by_mouse_and_by_keyboard(page)
    await page.go_back()
    await chooses_ranges(page)

    async with page.expect_navigation():
        await page.get_by_role("button", name="Reset the learned size").click()
    await expect(page.locator("#size")).to_contain_text("none")
    await expect(page.get_by_role("heading", level=1)).to_have_text(TEST["job"])
    kind = JobKind(seeded.repo.id, "CI", TEST["job"])
    assert seeded.services.advisor.sizes.profiles[kind] == UNKNOWN


async def reads_a_chart_by_mouse_and_by_keyboard(page):
    memory, tip = chart(page, "Peak memory"), page.get_by_role("tooltip")
    await memory.locator(".dot").last.hover()
    await expect(tip).to_contain_text(re.compile(r"test \(simulated\): [78]\d\d"))
    await page.mouse.move(0, 0)
    await expect(tip).to_have_count(0)
    await memory.focus()
    await page.keyboard.press("Home")
    await page.keyboard.press("ArrowRight")
    second = memory.locator(".dot").nth(1)
    await expect(tip).to_have_text(await second.get_attribute("aria-label"))
    path = await second.get_attribute("href")
    await page.keyboard.press("Enter")
    await page.wait_for_url(f"**{path}")
    await expect(page.get_by_role("heading", level=1)).to_have_text(TEST["job"])


async def chooses_ranges(page):
    dots = chart(page, "Duration").locator(".dot")
    in_a_month = await dots.count()
    async with page.expect_navigation():
        await page.get_by_role("link", name="7d").click()
    in_a_week = await dots.count()
    box = await chart(page, "Duration").bounding_box()
    await page.mouse.move(box["x"] + 1, box["y"] + box["height"] - 2)
    await page.mouse.down()
    await page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] - 2, steps=3)
    async with page.expect_navigation():
        await page.mouse.up()
    assert 0 < await dots.count() < in_a_week < in_a_month
    await page.locator("#range summary").click()
    await page.get_by_label("From").fill("2020-01-01T00:00")
    await page.get_by_label("to", exact=True).fill("2020-01-02T00:00")
    await page.get_by_role("button", name="Show").click()
    await expect(page.get_by_text("No run in this range")).to_be_visible()


async def test_a_machine_shows_what_it_runs_and_what_it_ran(seeded, page):
    await sign_in(page, seeded, "/hosts/local?range=7d")
    await expect(page.get_by_text("It runs no job of ours.")).to_be_visible()
    job = seeded.sim.queue(seeded.repo, ["build"], name="<b>deploy</b>", duration=None)
    block = chart(page, "CPUs: 2 taken, of 8").get_by_role("link", name=job.name)
    await expect(block).to_have_attribute("href", f"/jobs/{job.id}")
    await expect(block.locator("rect")).to_have_attribute("width", "25.0%")
    await expect(chart(page, "Memory: 4GB taken, of 16GB")).to_contain_text(job.name)
    await expect(page.locator("#now tbody")).to_contain_text("2 CPUs, 4GB")
    lanes = page.locator("#past .lanes")
    await expect(lanes.locator(".span.ok")).to_have_attribute("href", f"/jobs/{job.id}")
    assert await lanes.locator(".span.accent").count() > 50

    # The demo's last nightly run overloaded the machine.
    tips = await chart(page, "Load").locator(".slot").evaluate_all("s => s.map(e => e.ariaLabel)")
    assert sum(bool(re.search(r"02:00 UTC\nLoad: 3\d", tip)) for tip in tips) == 1

    await page.set_viewport_size({"width": 360, "height": 700})
    await page.emulate_media(color_scheme="dark")
    for path in ("/hosts/local", "/workflows", "/workflow?repo=acme/web&workflow=CI"):
        await page.goto(seeded.url + path)
        assert await page.evaluate(STICKING_OUT, 1.5) is None, path
    seeded.sim.runs.finish(job)


async def test_mistakes_are_named_and_a_reader_cannot_reset_a_size(seeded):
    visitor = await Visitor.sign_in(seeded)
    for path, status, words in [
        ("/hosts/nowhere", 404, "There is no host named nowhere."),
        ("/hosts/local?range=yesterday", 400, "is not a duration"),
        ("/hosts/local?range=3650d", 200, "Over time"),
        ("/workflow", 400, "repo: "),
        ("/workflow?repo=web", 404, "Write it as OWNER/NAME."),
        ("/workflow?repo=ACME/web&workflow=CI", 200, "Memory rose"),
        ("/workflow?repo=acme/web&workflow=CI&job=tset", 200, "check how the name is spelled"),
    ]:
        reply = await visitor.request("GET", path)
        assert (reply.status, words in await reply.text()) == (status, True), path
    reader = await Visitor.sign_in(seeded, read_token(seeded))
    form = {"csrf": await reader.csrf(), **TEST}
    assert (await reader.request("POST", "/workflow/reset", data=form)).status == 403
