# ruff: noqa: F811
from playwright.async_api import expect

from app.web import navigation
from tests.support.browser import browser, page  # noqa: F401

STICKING_OUT = """scale => {
    const all = [...document.querySelectorAll("body *")];
    const sizes = all.map(each => parseFloat(getComputedStyle(each).fontSize));
    all.forEach((each, index) => each.style.fontSize = `${sizes[index] * scale}px`);
    const screen = document.documentElement.clientWidth;
    if (document.documentElement.scrollWidth <= screen) return null;
    return [...document.querySelectorAll("body *:not(.scroll *)")]
        .filter(each => each.getBoundingClientRect().right > screen)
        .map(each => each.outerHTML.slice(0, 80)).slice(0, 5);
}"""
HIDE = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


async def test_a_day_at_the_page(stable, page):
    await stable.start(autoscale="dry-run")
    await page.goto(f"{stable.url}/queue")
    await page.get_by_label("Token").fill(stable.token)
    await page.keyboard.press("Enter")
    await sees_the_queue_change_without_losing_what_is_typed(stable, page)
    await keeps_details_open(stable, page)
    await edits_and_resets_a_setting(stable, page)
    await stops_listening_while_hidden(page)
    await stable.stop()
    await expect(page.get_by_role("alert")).to_contain_text("This page is out of date")
    await stable.start(listen=stable.url.removeprefix("http://"))
    await expect(page.get_by_role("alert")).to_be_hidden()


async def test_with_large_text_on_a_phone_no_page_is_wider_than_the_screen(hurried, page):
    repo = hurried.sim.add_repo(f"acme/{'long-name' * 8}")
    async with hurried.running(autoscale="dry-run") as sim:
        jobs = [sim.queue(repo, [label], name="x" * 90) for label in ("build", "y" * 60)]
        await hurried.until_cause(jobs[0], "not-live")
        await hurried.clock.skip(70, step=10)
        link = await hurried.call("POST", "/api/v1/sign-in-links")
        await page.goto(hurried.url + link["path"])
        too_wide = {}
        for path in [
            *(each.path for each in navigation.PAGES),
            "/settings?q=e",
            "/search?q=x",
            f"/search?q={'z' * 90}",
            f"/why?q={jobs[1].run.id}",
            "/hosts/local",
            f"/jobs/{jobs[1].id}",
            "/no-such-page",
        ]:
            assert (await page.goto(hurried.url + path)).status in (200, 404)
            # A phone either zooms the page, or enlarges its text alone.
            for width, text_scale in ((195, 1), (320, 2)):
                await page.set_viewport_size({"width": width, "height": 800})
                if (sticking_out := await page.evaluate(STICKING_OUT, text_scale)) is not None:
                    too_wide[path, width] = sticking_out
        await page.goto("about:blank")
    assert not too_wide


async def test_a_job_is_ended_from_a_phone_and_a_failing_step_is_shown(hurried, page):
    async with hurried.running() as sim:
        sim.queue(hurried.repo, ["build"], name="x" * 120, duration=None)
        link = await hurried.call("POST", "/api/v1/sign-in-links")
        await page.goto(hurried.url + link["path"])
        await page.goto(f"{hurried.url}/runners")
        await expect(page.locator("#runners").get_by_role("link", name="x" * 120)).to_be_visible()
        await page.get_by_text("End now…").click()
        for width in (1280, 390):
            await page.set_viewport_size({"width": width, "height": 800})
            assert await page.evaluate(STICKING_OUT, 1) is None
        sim.faults.fail(500)
        await page.get_by_role("button", name="Remove it, and fail").click()
        await expect(page.get_by_text("The runner could not be deregistered")).to_be_visible()
        await expect(page.get_by_text("0 runners on 1 host")).to_be_visible()
        await page.goto("about:blank")


async def sees_the_queue_change_without_losing_what_is_typed(stable, page):
    field = page.get_by_role("searchbox", name="Search")
    await field.press_sequentially("half-typ")
    first = stable.sim.queue(stable.repo, ["build"], name="<b>first</b>")
    second = stable.sim.queue(stable.repo, ["build"], name="second")
    await expect(page.locator("tbody th a")).to_have_text(["<b>first</b>", "second"])
    await expect(field).to_be_focused()
    await expect(field).to_have_value("half-typ")

    link = page.get_by_role("link", name="second", exact=True)
    await link.focus()
    stable.sim.runs.cancel(first.run)
    await expect(page.locator("tbody th a")).to_have_text(["second"])
    await expect(link).to_be_focused()

    await field.fill(f"https://github.com/acme/web/actions/runs/{second.run.id}/job/{second.id}")
    await field.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("second")
    await expect(page.get_by_text("Queued, reported by")).to_be_visible()


async def keeps_details_open(stable, page):
    await page.get_by_role("link", name="Runners").click()
    await page.get_by_text("Add a runner by hand").click()
    await page.get_by_label("Host", exact=True).select_option("local")
    await page.get_by_label("Even if").check()
    await stable.call("POST", "/api/v1/hosts/local/drain")
    await expect(page.get_by_role("button", name="Resume host local")).to_be_visible()
    await expect(page.get_by_label("Even if")).to_be_visible()
    await expect(page.get_by_label("Even if")).to_be_checked()
    await expect(page.get_by_label("Host", exact=True)).to_have_value("local")


async def edits_and_resets_a_setting(stable, page):
    await page.get_by_role("link", name="Settings").click()
    await page.get_by_role("heading", name="Host local").click()
    row = page.locator('[id="hosts.local.ceiling"]')
    field = row.get_by_role("textbox")
    await field.fill("many")
    await field.press("Enter")
    await expect(row.get_by_role("alert")).to_contain_text("hosts.local.ceiling")
    await expect(field).to_have_value("many")
    await field.fill("7")
    await field.press("Enter")
    await expect(row).to_contain_text("hides 2 from the file")
    assert (await stable.get("/api/v1/hosts"))["hosts"][0]["ceiling"] == 7
    await row.get_by_role("button", name="Reset").click()
    await expect(field).to_have_value("2")
    await expect(row).not_to_contain_text("stored")
    await stable.set("hosts.local.ceiling", 3)
    await expect(field).to_have_value("3")


async def stops_listening_while_hidden(page):
    async with page.expect_event("requestfailed", lambda request: "/events" in request.url):
        await page.evaluate(HIDE, True)
    async with page.expect_request("**/events"):
        await page.evaluate(HIDE, False)
