"""The Capacity page and its API, served by the real daemon."""

import time

import aiohttp
from playwright.async_api import expect

from app.capacity.demo import seed_demo_history
from app.model.directory import Repo
from app.store.database import FILE_NAME, Database
from tests.support.browser import browser, page  # noqa: F401
from tests.support.waiting import eventually

WHATIF = "/api/v1/capacity/whatif"
HEADER = "repo,labels,queued_at,duration_s,name\n"


async def start_with_history(stable):
    stable.state_dir.mkdir(mode=0o700)
    repo = Repo(stable.repo.id, "acme/web", None)
    async with Database.open(stable.state_dir / FILE_NAME) as database:
        await seed_demo_history(database, [repo], ("build",), "local", time.time())
    await stable.start()
    return await until(stable, "/api/v1/capacity", lambda report: report["computed_at"])


async def until(stable, path, check):
    async def reached():
        reply = await stable.get(path)
        return check(reply) and reply

    return await eventually(reached, 90)


async def test_a_new_fleet_is_told_that_there_is_not_enough_yet(stable):
    await stable.start()
    report = await until(stable, "/api/v1/capacity", lambda report: report["computed_at"])
    assert "not enough history yet" in report["verdict"]
    assert not report["simulated"]
    assert "not enough yet" in await stable.get("/capacity")
    assert "not enough yet" in (await stable.cli("history", "capacity")).stdout

    for body in ({"set": {"hosts.local.run_as": "root"}}, {"startup": "soon"}, {"days": 0}):
        assert (await stable.request("POST", WHATIF, json=body)).status == 400
    form = aiohttp.FormData({"set": "</textarea><b>typed"})
    reply = await stable.request("POST", "/capacity/whatif", data=form)
    assert reply.status == 400
    assert "&lt;b&gt;typed</textarea>" in await reply.text()

    assert (await stable.request("POST", WHATIF, json={})).status == 202
    failed = await until(stable, WHATIF, lambda replay: replay["state"] == "failed")
    assert "No self-hosted job" in failed["error"]


async def test_simulated_history_fills_the_page_and_its_advice_can_be_tried(stable, page):  # noqa: F811
    report = await start_with_history(stable)
    (sizing,), (host,), (second,) = report["sizing"], report["hosts"], report["second_runners"]
    assert (sizing["want"], sizing["on_demand"], sizing["lacks"]) == (3, 2, 1)
    assert (host["ceiling"], host["suggested_ceiling"]) == (2, 3)
    assert second["after"]["wait_p90_s"] < second["before"]["wait_p90_s"]
    assert report["forecast"]["gate_open"]
    assert "simulated" in (await stable.cli("history", "capacity")).stdout

    link = await stable.call("POST", "/api/v1/sign-in-links", {"next": "/capacity"})
    await page.goto(stable.url + link["path"])
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Simulated history")
    await expect(page.locator("#second-runners")).to_contain_text("Observational")

    await page.get_by_label("Proposed settings").fill("hosts.local.ceiling = 3")
    await page.get_by_role("button", name="Replay").click()
    await expect(page.locator("#outcome")).to_contain_text("durations are held fixed")
    result = (await stable.get(WHATIF))["result"]
    assert result["wait_p90_s"] < result["current"]["wait_p90_s"]
    assert (await stable.get("/api/v1/settings/hosts.local.ceiling"))["value"] == 2

    await page.get_by_role("button", name="Set ceiling to 3").click()
    await expect(page.locator("#hosts")).to_contain_text("Ceiling 3")

    rows = f"acme/big,build,2025-09-01T00:00:00Z,5,{'n' * 10_000}\n" * 100
    upload = {"name": "<i>.csv", "mimeType": "text/csv", "buffer": (HEADER + rows).encode()}
    await page.get_by_label("CSV trace").set_input_files(upload)
    await page.get_by_role("button", name="Replay").click()
    await expect(page.locator("#outcome")).to_contain_text("from <i>.csv")
