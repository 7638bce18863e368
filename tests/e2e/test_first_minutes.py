"""What a daemon says of GitHub before it has heard much from it."""

from tests.support.web import Document


async def test_an_outage_at_the_start_is_not_taken_for_a_missing_installation(hurried):
    outage = hurried.sim.faults.fail(503)
    async with hurried.running(autoscale="dry-run"):
        await hurried.clock.skip(10)
        page = Document(await hurried.get("/github")).text
        assert "GitHub is down" in page and "have not been read" in page
        assert "Install the App" not in page and "0 repos" not in page
        hurried.sim.uninstall(hurried.installation)
        outage.clear()
        await hurried.clock.until(lambda: hurried.services.demand.repos.directory_read, 90)
        assert "Install the App" in await hurried.get("/github")


async def test_deliveries_from_before_a_restart_are_told_as_they_went(hurried):
    async def after_a_restart():
        await hurried.clock.skip(5)
        async with hurried.running(autoscale="dry-run"):
            findings = (await hurried.get("/api/v1/doctor"))["findings"]
        return next((f["level"], f["detail"]) for f in findings if f["check"] == "webhook")

    async with hurried.running(autoscale="dry-run") as sim:
        await sim.webhooks.drain()
        for _ in range(6):
            sim.webhooks.ping()
        await sim.webhooks.drain()
    level, detail = await after_a_restart()
    assert level == "ok" and "The latest delivery arrived" in detail
    sim.webhooks.ping()
    await sim.webhooks.drain()
    level, detail = await after_a_restart()
    assert level == "note" and "nothing since a delivery failed" in detail
