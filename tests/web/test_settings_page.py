"""The Settings page, in a real browser."""

from playwright.async_api import expect

from tests.support.browser import browser, page  # noqa: F401


async def test_rows_are_edited_as_people_type(hurried, page):  # noqa: F811
    def box(key):
        return page.get_by_label(key, exact=True)

    def row(key):
        return page.locator(f'[id="{key}"]')

    async def save(key, text):
        await box(key).fill(text)
        async with page.expect_navigation():
            await box(key).press("Enter")

    async with hurried.running(autoscale="dry-run"):
        await page.goto(f"{hurried.url}/settings")
        await page.get_by_label("Token").fill(hurried.token)
        await page.keyboard.press("Enter")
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
