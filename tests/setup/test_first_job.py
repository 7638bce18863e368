"""From an empty folder to a finished job, in a real browser."""

import re
import stat
import tomllib

import aiohttp
import pytest
from playwright.async_api import expect

from app.simulator import Simulator
from tests.support.browser import browser, page  # noqa: F401
from tests.support.stable import QUIET_HOST, Stable
from tests.support.waiting import eventually


class Blank(Stable):
    """A daemon with no config file, beside a GitHub with no App."""

    async def __aenter__(self):
        await self._exits.enter_async_context(self.sim)
        self.http = await self._exits.enter_async_context(aiohttp.ClientSession())
        self.repo = self.sim.add_repo("acme/web")
        self.env |= {
            "HOME": str(self.folder),
            "STABLEHAND_STATE_DIR": str(self.state_dir),
            "STABLEHAND_LISTEN": "127.0.0.1:0",
        }
        for name, value in QUIET_HOST.items():
            self.env[f"STABLEHAND_HOSTS__LOCAL__{name.upper()}"] = str(value)
        return self

    def configure(self):
        pass


@pytest.fixture
async def blank(tmp_path):
    async with Blank(tmp_path, Simulator(allow_loopback_webhooks=True)) as blank:
        yield await blank.start()


async def test_set_up_leads_from_an_empty_folder_to_a_finished_job(blank, page):  # noqa: F811
    def button(name):
        return page.get_by_role("button", name=name, exact=True)

    link = await eventually(lambda: re.search(r"http://\S+/sign-in\S+", blank.log))
    assert "does not exist yet" in blank.log and (await blank.cli("open", "--print")).stdout
    await page.goto(link[0])
    await page.get_by_label("Name of the organization").fill("acme")
    await page.get_by_label("Public webhook address").fill(blank.url)
    await page.get_by_label("GitHub address").fill(blank.sim.web_url)
    await button("Continue").click()

    await button("Create the App on GitHub").click()
    await button("Create GitHub App for acme").click()
    await page.get_by_role("link", name="Install on your organization").click()
    await button("Install").click()
    assert "administration" not in blank.sim.app.permissions

    await page.get_by_label("On this machine, trusting jobs").check()
    await page.locator("[name=own_root]").fill(str(blank.root))
    await button("Save").click()
    await expect(page.get_by_text("runs-on: [self-hosted, stablehand]")).to_be_visible()

    await page.evaluate("window.notReloaded = true")
    job = blank.sim.queue(blank.repo, ["self-hosted", "stablehand"], duration=0)
    await expect(page.get_by_text("Stablehand would start 1 runner now")).to_be_visible()
    assert await page.evaluate("window.notReloaded") and not blank.sim.runners.made
    await button("Go live").click()
    assert await eventually(lambda: job.conclusion, 60) == "success"

    await page.get_by_role("link", name="Queue", exact=True).click()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await page.evaluate("window.notReloaded = true")
    blank.sim.queue(blank.repo, ["stablehnad"], name="misspelt")
    await expect(page.get_by_role("link", name="misspelt").first).to_be_visible()
    assert await page.evaluate("window.notReloaded")

    await page.get_by_role("link", name="Settings", exact=True).click()
    await page.get_by_role("heading", name="Host local").click()
    row = page.locator('[id="hosts.local.ceiling"]')
    default = await row.get_by_role("textbox").input_value()
    await row.get_by_role("textbox").fill("777")
    await button("Save hosts.local.ceiling").click()
    await expect(row).to_contain_text("stored")
    assert (await blank.get("/api/v1/hosts"))["hosts"][0]["ceiling"] == 777
    await button("Reset hosts.local.ceiling").click()
    await expect(row.get_by_role("textbox")).to_have_value(default)

    await page.goto(f"{blank.url}/setup")
    await expect(page).to_have_url(f"{blank.url}/")
    config = tomllib.loads(blank.config_path.read_text())
    assert stat.S_IMODE(blank.config_path.stat().st_mode) == 0o600
    assert config["pools"]["default"]["scope"] == "org"
    for secret in blank.state_dir.glob("app-*"):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
        assert secret.read_text() not in blank.log
    assert len(list(blank.state_dir.glob("app-*"))) == 2
