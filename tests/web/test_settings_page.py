"""The Settings page, in a real browser."""

# ruff: noqa: F811
from playwright.async_api import expect

from tests.support.browser import browser, page, sign_in  # noqa: F401
from tests.support.web import Document


async def test_rows_are_edited_as_people_type(hurried, page):
    def box(key):
        return page.get_by_label(key, exact=True)

    def row(key):
        return page.locator(f'[id="{key}"]')

    async def save(key, text):
        await page.goto(f"{hurried.url}/settings#{key}")
        await box(key).fill(text)
        async with page.expect_navigation():
            await box(key).press("Enter")

    async with hurried.running(autoscale="dry-run"):
        await page.goto(f"{hurried.url}/settings")
        await page.get_by_label("Token").fill(hurried.token)
        await page.keyboard.press("Enter")
        for title in ("History", "Job hooks"):
            await page.get_by_role("heading", name=title).click()
        await box("history.retention").fill("45 days")
        await box("admission.mode").select_option("observe")

        await save("poll.budget_share", "50")
        await expect(row("poll.budget_share").get_by_role("alert")).to_contain_text("equal to 1")
        await save("hosts.local.min_free_disk", "1250MB")
        await expect(box("hosts.local.min_free_disk")).to_have_value("1250MB")
        await save("pools.build.labels", "gpu linux")
        await expect(box("pools.build.labels")).to_have_value("gpu, linux")
        await save("prewarm.lead", "5 min")
        await expect(box("prewarm.lead")).to_have_value("5m")
        await save("prewarm.lead", " ")
        await expect(page.get_by_text("prewarm.lead is back to 1h")).to_be_visible()

        await hurried.set("prewarm.cooldown", "2h")
        await expect(box("prewarm.cooldown")).to_have_value("2h")
        drafts = {
            "history.retention": "45 days",
            "admission.mode": "observe",
            "poll.budget_share": "50",
        }
        for key, text in drafts.items():
            await expect(box(key)).to_have_value(text)
            await expect(row(key).get_by_text("Not saved yet")).to_be_visible()
        await expect(row("prewarm.cooldown").get_by_text("Not saved yet")).to_be_hidden()
        settings = hurried.services.settings.current
        assert (settings.admission.mode, settings.history.retention) == ("off", 90 * 86400)
        assert settings.hosts["local"].min_free_disk == 1250 * 10**6


async def test_without_javascript_settings_are_found_by_link_word_and_change(hurried, browser):
    page = await browser.new_page(java_script_enabled=False)
    names = page.locator("tbody tr:visible")

    async def listed():
        return [await row.get_attribute("id") for row in await names.all()]

    async with hurried.running(autoscale="off"):
        await sign_in(page, hurried, "/settings")
        assert await listed() == []
        assert (await page.locator("main").bounding_box())["height"] < 1000
        every_key = {row["key"] for row in (await hurried.get("/api/v1/settings"))["settings"]}
        assert set(Document(await page.content()).values("id")) >= every_key

        # The second setting is in a closed part of a closed section.
        for key in ("history.retention", "hosts.local.run_as"):
            await page.goto("about:blank")
            await page.goto(f"{hurried.url}/settings#{key}")
            await expect(page.locator(f'[id="{key}"]')).to_be_in_viewport()

        await page.get_by_label("Name, meaning or value").fill("LOCAL swapped")
        await page.get_by_role("button", name="Filter").click()
        await expect(names).to_have_count(1)
        box = page.get_by_label("hosts.local.max_swapins_per_s", exact=True)
        await box.fill("lots")
        await box.press("Enter")
        await expect(names.get_by_role("alert")).to_be_visible()
        await box.fill("77")
        await box.press("Enter")
        await expect(page.get_by_role("status")).to_contain_text("is now 77")
        assert await listed() == ["hosts.local.max_swapins_per_s"]

        await page.get_by_role("link", name="Show all").click()
        await page.get_by_role("link", name="Changed only").click()
        await expect(page.get_by_role("link", name="Show all")).to_be_visible()
        rows = (await hurried.get("/api/v1/settings"))["settings"]
        assert set(await listed()) == {row["key"] for row in rows if row["source"] != "default"}

        secret = hurried.app.webhook_secret
        assert "None of" in await hurried.get(f"/settings?q={secret}")
        assert (await hurried.request("GET", "/settings?changed=maybe")).status == 400
