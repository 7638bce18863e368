"""The navigation, the search box, the grouped queue and the Alerts page, in a real browser."""

# ruff: noqa: F811
import re

import pytest
from playwright.async_api import expect

from app.planner.result import Cause
from app.simulator import JobSpec
from app.web import navigation
from tests.status.test_alerts import SECRET, hook  # noqa: F401
from tests.support.browser import browser, page, sign_in  # noqa: F401
from tests.support.waiting import eventually
from tests.support.web import Visitor, read_token

PHONE = {"width": 390, "height": 800}
CODES = re.compile("|".join(cause for cause in Cause if "-" in cause) + "|timed_out")


async def test_every_page_is_one_click_away_and_on_a_phone_two(hurried, page):
    links = page.get_by_role("navigation", name="Pages")
    current = links.locator("[aria-current=page]")
    async with hurried.running(autoscale="off"):
        await sign_in(page, hurried)
        for each in navigation.PAGES:
            async with page.expect_navigation() as arrival:
                await links.get_by_role("link", name=each.name, exact=True).click()
            assert (await arrival.value).status == 200, each.path
            await expect(current).to_have_text(each.name)
            await expect(page.get_by_role("search")).to_be_visible()
        await page.goto(f"{hurried.url}/hosts/local")
        await expect(current).to_have_text("Runners")

        await page.set_viewport_size(PHONE)
        for group, pages in navigation.GROUPS.items():
            await links.get_by_role("link", name=group, exact=True).click()
            shown = links.get_by_role("group").get_by_role("link")
            await expect(shown).to_have_text([each.name for each in pages])
            assert (await page.locator("main").bounding_box())["y"] < PHONE["height"] / 4
        await page.goto("about:blank")


async def test_one_exact_match_is_opened_and_several_are_listed(hurried, page):
    async def search(text):
        await page.get_by_role("searchbox", name="Search").fill(text)
        async with page.expect_navigation() as arrival:
            await page.keyboard.press("Enter")
        return (await arrival.value).status, page.url.removeprefix(hurried.url)

    api = hurried.sim.add_repo("acme/api", workflows={"ci.yml": "name: Nightly"})
    async with hurried.running() as sim:
        for repo, name in [(api, "Übung & <b>"), (hurried.repo, "unit")]:
            for spec in (JobSpec(name, ["x"], None), JobSpec("lint", ["x"], None)):
                [done] = sim.runs.create(repo, spec).jobs
                sim.runs.start(done)
                sim.runs.finish(done, "failure")
        waiting = sim.queue(api, ["gpu"], name="train", duration=None)
        sim.queue(api, ["build"], name="compile", duration=None)
        [runner] = await hurried.until_runners(1, "busy")
        await sim.webhooks.drain()
        await sign_in(page, hurried)
        address = f"{sim.web_url}/acme/api/actions/runs/{waiting.run.id}"
        for text, path in {
            f"{address}/job/{waiting.id}": f"/jobs/{waiting.id}",
            address: f"/jobs/{waiting.id}",
            f" {waiting.id} ": f"/jobs/{waiting.id}",
            str(waiting.run.id): f"/jobs/{waiting.id}",
            "train": f"/jobs/{waiting.id}",
            f"{sim.web_url}/acme/api/actions": "/history?repo=acme/api",
            "ACME/api": "/history?repo=acme/api",
            "api": "/history?repo=acme/api",
            "nightly": "/workflow?repo=acme/api&workflow=Nightly",
            "übung & <b>": "/workflow?repo=acme/api&workflow=Nightly&job=%C3%9Cbung+%26+%3Cb%3E",
            "local": "/hosts/local",
            "build": "/queue?pool=build",
            runner["name"]: f"/runners#runner-{runner['key']}",
            "alerts": "/alerts",
            "retention": "/settings#history.retention",
        }.items():
            assert await search(text) == (200, path), text
        await expect(page.get_by_label("history.retention", exact=True)).to_be_in_viewport()

        results = page.locator("main tr")
        await search("lint")
        await expect(results).to_have_text(["lintacme/web · CI", "lintacme/api · Nightly"])
        await search("api lint")
        await expect(results).to_have_text(["lintacme/api · Nightly"])
        await search("cost")
        await expect(results.first).to_have_text("Usage and cost")

        assert (await search("<i>%_"))[0] == 200
        await expect(page.get_by_text("Nothing was found for “<i>%_”")).to_be_visible()
        assert (await search("987654321"))[0] == 404
        await expect(page.get_by_text("Stablehand has not seen job 987654321")).to_be_visible()
        await expect(page.get_by_role("searchbox", name="Search")).to_have_value("987654321")

        await hurried.call("DELETE", f"/api/v1/runners/{runner['key']}?force=true")
        await hurried.clock.until(lambda: not hurried.services.scaler.snapshot.runners, 300)
        assert await search(runner["name"]) == (200, f"/runners/{runner['name']}/log")
        reader = await Visitor.sign_in(hurried, read_token(hurried))
        assert "Nothing was found" in (await reader.read(f"/search?q={runner['name']}")).text


@pytest.mark.parametrize("text", ["", "+", "%00", "%FF", "..%2F..", "%22'%3B--", "a+" * 3000])
async def test_any_text_can_be_searched_for(hurried, text):
    async with hurried.running(autoscale="off"):
        assert "<h1>Search</h1>" in await hurried.get(f"/search?q={text}")


async def test_a_queue_of_300_says_each_cause_once_and_in_words(hurried, page):
    api, main = hurried.sim.add_repo("acme/api"), page.locator("main")
    async with hurried.running(hosts={"local": {"ceiling": 1}}) as sim:
        sim.queue(api, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
        for repo, label, count in [(hurried.repo, "build", 200), (api, "build", 98)]:
            run = sim.runs.create(repo, JobSpec("test", [label], None, matrix=count))
        typos = [sim.queue(api, [label], name=label) for label in ("biuld", "mac")]
        await sim.webhooks.drain()
        await hurried.until_cause(typos[1], "label-mismatch")
        await sign_in(page, hurried, "/queue")

        titles = ["No runner has the labels", "No room on a host"]
        await expect(main.get_by_role("heading", level=2)).to_have_text(titles)
        text = await main.inner_text()
        for once in ("raise hosts.local.ceiling", "Correct runs-on", "Did you mean", "lacks mac"):
            assert text.count(once) == 1, once
        assert "200 in acme/web" in text and "98 in acme/api" in text
        assert (await main.bounding_box())["height"] < 900

        await main.get_by_role("link", name="hosts.local.ceiling").click()
        await expect(page.get_by_label("hosts.local.ceiling", exact=True)).to_be_in_viewport()
        await page.go_back()

        await main.get_by_role("link", name="Show all 298").click()
        await expect(main.get_by_role("rowheader")).to_have_count(100)
        assert (await main.get_by_role("row").nth(1).bounding_box())["height"] < 30
        await expect(main.get_by_role("row").nth(1)).to_contain_text(re.compile(r"Place 1\b"))
        for _ in range(2):
            await main.get_by_role("link", name="Next").click()
        await expect(main.get_by_role("rowheader")).to_have_count(98)
        assert (await main.inner_text()).count("raise hosts.local.ceiling") == 1

        for job, conclusion in zip(run.jobs, ("failure", "timed_out"), strict=False):
            sim.runs.start(job)
            sim.runs.finish(job, conclusion)
        await sim.webhooks.drain()
        jobs = [f"/jobs/{job.id}" for job in (*run.jobs[:3], *typos)]
        for path in [*(each.path for each in navigation.PAGES), *jobs, f"/why?q={run.id}"]:
            await page.goto(hurried.url + path)
            assert not CODES.findall(await main.inner_text()), path
        await expect(main.locator(".bad")).to_have_text(["2 failed", "Failed", "Timed out"])
        await page.goto("about:blank")


async def test_evidence_about_one_repo_is_not_claimed_for_its_whole_group(hurried):
    repos = [hurried.sim.add_repo(f"acme/{name}") for name in ("api", "docs")]
    async with hurried.running(pools={"build": {"repos": ["acme/web"]}}) as sim:
        for repo in repos:
            await hurried.until_cause(sim.queue(repo, ["build"]), "unserved")
        visitor = await Visitor.sign_in(hurried)
        both, one = [(await visitor.read(f"/queue?repo={name}")).text for name in ("", "docs")]
        assert re.search(r"For the first job: [^.]* acme/api\.", both)
        assert "For the first job" not in one and "acme/docs." in one


async def test_a_line_from_the_alerts_page_is_pasted_and_tested(hurried, page, hook):
    main = page.locator("main")
    async with hurried.running(autoscale="off"):
        await sign_in(page, hurried, "/alerts")
        await expect(main).to_contain_text("Nobody is told of problems")
        await expect(main).to_contain_text(str(hurried.config_path))
        line = await main.get_by_role("row", name="Your own hook").locator(".paste").inner_text()
        line = line.replace("https://HOST/PATH", f"http://{hook.address}/{SECRET}")
        with hurried.config_path.open("a") as config:
            config.write(f"\n[alerts]\n{line}\n")

        receiver = page.locator("#receivers tr")
        hook.status = 500
        await main.get_by_role("button", name="Send a test").click()
        await expect(receiver.locator(".bad")).to_have_text("Failed")
        hook.status = 200
        await main.get_by_role("button", name="Send a test").click()
        await expect(receiver).to_contain_text("Delivered")
        await eventually(lambda: hook.bodies)
        assert SECRET not in await page.content() and hook.address not in await page.content()

        (urls_file := hurried.folder / "alert-urls").write_text(hook.url)
        hurried.configure(alerts={"urls_file": "alert-urls"})
        await expect(main).to_contain_text(f"Add one of these lines to {urls_file}")
        await expect(main.get_by_role("row", name="ntfy").locator(".paste")).to_have_text(
            "ntfys://ntfy.sh/TOPIC"
        )
        await page.goto("about:blank")
