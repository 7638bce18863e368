"""The system's headless Chromium, driven by Playwright. Import both fixtures to use `page`."""

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.needs import program

# Without these, Chromium calls home at every start.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


@pytest.fixture
async def browser():
    chromium = program("chromium-headless-shell")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """A tab that fails its test on a script error or a breach of the content policy."""
    page = await browser.new_page()
    errors = []
    page.on("pageerror", errors.append)
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    yield page
    assert not errors


async def sign_in(page, daemon, path="/"):
    link = await daemon.call("POST", "/api/v1/sign-in-links", {"next": path})
    await page.goto(daemon.url + link["path"])
