"""The Capacity, History and Usage pages and their API, served by the real daemon."""

import io
import re
import time

import aiohttp
import pytest
from playwright.async_api import expect

from app.capacity import recommendations
from app.capacity.demo import seed_demo_history
from app.model.directory import Repo
from app.store.database import Database
from app.store.file import FILE_NAME
from tests.support.hurried import Hurried
from tests.support.waiting import eventually

WHATIF = "/api/v1/capacity/whatif"
HEADER = "repo,labels,queued_at,duration_s,name\n"


@pytest.fixture
async def daemon(tmp_path, analyses, monkeypatch):
    monkeypatch.setattr(recommendations, "PERIOD", 7 * 86400)  # half as much to replay
    async with Hurried(tmp_path) as daemon:
        yield daemon


async def until(daemon, path, check):
    async def reached():
        reply = await daemon.get(path)
        return check(reply) and reply

    return await eventually(reached, 40)


async def test_a_new_fleet_is_told_that_there_is_not_enough_yet(daemon):
    async with daemon.running():
        report = await until(daemon, "/api/v1/capacity", lambda report: report["computed_at"])
        assert "not enough history yet" in report["verdict"]
        assert not report["simulated"]
        for path, words in {
            "/capacity": "not enough history yet",
            "/workflows": "No job to show",
            "/history": "No job has finished yet",
            "/history?repo=x&pool=<gone>": "No finished job matches",
            "/usage": "No self-hosted job finished",
        }.items():
            assert words in await daemon.get(path)
        assert "not enough yet" in (await daemon.cli("history", "capacity")).stdout
        await refuses_bad_questions(daemon)
        await records_a_real_job(daemon)


async def records_a_real_job(daemon):
    job = daemon.sim.queue(daemon.repo, ["build"], name="real", duration=1.5)
    found = await until(
        daemon, "/api/v1/history", lambda h: h["jobs"] and h["jobs"][0]["peak_memory_bytes"]
    )
    (row,) = found["jobs"]
    assert (row["id"], row["pool"], row["host"]) == (job.id, "build", "local")
    assert row["cpu_s"] is not None
    assert [r["name"] for r in (await daemon.get("/api/v1/usage?by=pool"))["rows"]] == ["build"]


async def refuses_bad_questions(daemon):
    for body in ({"set": {"hosts.local.run_as": "root"}}, {"startup": "soon"}, {"days": 0}):
        assert (await daemon.request("POST", WHATIF, json=body)).status == 400
    for path in ("/usage?month=soon", "/api/v1/usage?by=x", "/api/v1/history?since=never"):
        assert (await daemon.request("GET", path)).status == 400
    too_large = aiohttp.FormData()
    too_large.add_field("trace", io.BytesIO(bytes(20_000_001)), filename="big.csv")
    for path, form, words in [
        ("whatif", {"set": "</textarea><b>typed"}, "&lt;b&gt;typed</textarea>"),
        ("whatif", {"cores": "8"}, "memory: "),
        ("whatif", {"source": "trace"}, "Choose it again"),
        ("whatif", too_large, "big.csv is over 20MB"),
        ("schedule", {"pool": "build", "start": "8:00", "end": "9:00"}, "Choose one day"),
    ]:
        reply = await daemon.request("POST", f"/capacity/{path}", data=form)
        assert reply.status == 400
        assert words in await reply.text()

    assert (await daemon.request("POST", WHATIF, json={})).status == 202
    failed = await until(daemon, WHATIF, lambda replay: replay["state"] == "failed")
    assert "No self-hosted job" in failed["error"]


async def test_an_operator_acts_on_a_history(daemon, page):
    daemon.state_dir.mkdir(mode=0o700)
    repo = Repo(daemon.repo.id, "acme/web", None)
    async with Database.open(daemon.state_dir / FILE_NAME) as database:
        await seed_demo_history(database, [repo], ("build",), "local", time.time())
    async with daemon.running(hosts={"local": {"ceiling": 3}}, pools={"build": {"max": 2}}):
        report = await until(daemon, "/api/v1/capacity", lambda report: report["replayed"])
        (sizing,), (second,) = report["sizing"], report["second_runners"]
        assert (sizing["want"], sizing["on_demand"], sizing["lacks"]) == (3, 2, 1)
        assert second["after"]["wait_p90_s"] < second["before"]["wait_p90_s"]
        assert report["forecast"]["gate_open"]
        printed = (await daemon.cli("history", "capacity")).stdout
        assert "simulated" in printed

        link = await daemon.call("POST", "/api/v1/sign-in-links", {"next": "/capacity"})
        await page.goto(daemon.url + link["path"])
        await expect(page.get_by_role("heading", level=1)).to_contain_text("Simulated history")
        await expect(page.locator("#second-runners")).to_contain_text("may have changed too")
        await replays_history_and_a_trace(daemon, page)
        await looks_through_history_and_usage(daemon, page)


async def replays_history_and_a_trace(daemon, page):
    async def replay(expected):
        await page.get_by_role("button", name="Replay").click()
        await expect(page.locator("#outcome")).to_contain_text(expected)

    await page.get_by_label("Days of history").fill("7")
    await page.get_by_label("Cores").fill("12")
    await page.get_by_label("Memory").fill("32 GB")
    await replay("little or no difference. What binds is pools.build.max.")
    assert list(daemon.services.settings.current.hosts) == ["local"]

    rows = f"acme/big,build,2025-09-01T00:00:00Z,5,{'n' * 10_000}\n" * 10
    upload = {"name": "<i>.csv", "mimeType": "text/csv", "buffer": (HEADER + rows).encode()}
    await page.get_by_label("CSV trace").set_input_files(upload)
    await replay("from <i>.csv")
    await page.get_by_label("Proposed settings").fill("pools.build.max = 10")
    await replay(re.compile(r"p90 wait falls.*from <i>\.csv", re.DOTALL))
    await page.get_by_label("not the stored history").uncheck()
    await replay("from stored history")

    field = page.get_by_label("CSV trace")
    await field.evaluate("field => { field.dataset.maxBytes = 10 }")
    await field.set_input_files(upload)
    assert "over 20MB" in await field.evaluate("field => field.validationMessage")


async def looks_through_history_and_usage(daemon, page):
    await page.goto(f"{daemon.url}/history?repo=acme/web&workflow=CI")
    await expect(page.get_by_label("Repo")).to_have_value("acme/web")
    newest = await page.locator("tbody time").first.inner_text()
    await page.get_by_role("link", name="Older").click()
    await expect(page.get_by_role("link", name="Newest")).to_be_visible()
    assert await page.locator("tbody time").first.inner_text() < newest
    await page.get_by_label("Outcome").select_option("cancelled")
    await page.get_by_role("button", name="Filter").click()
    await expect(page.get_by_text("No finished job matches")).to_be_visible()

    await page.get_by_role("link", name="Usage").click()
    await page.get_by_label("Month").fill(newest[:7])
    await page.get_by_label("price per minute").fill("0.006")
    await page.get_by_role("button", name="Show").click()
    await expect(page.get_by_text("On GitHub's runners")).to_be_visible()
    await expect(page.get_by_role("group", name="Minutes by day")).to_be_visible()
    saved = await daemon.request(
        "GET", await page.get_by_text("Download CSV").get_attribute("href")
    )
    assert (await saved.text()).splitlines()[1].startswith("acme/web,")

    await page.set_viewport_size({"width": 360, "height": 800})
    for path in ("/capacity", "/history", f"/usage?month={newest[:7]}"):
        await page.goto(daemon.url + path)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
