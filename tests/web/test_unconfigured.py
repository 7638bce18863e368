"""A daemon in this process, with nothing configured."""

import pytest
from aiohttp import ClientSession

from app.clock import Clock
from app.daemon import running
from app.settings.live import LiveSettings
from tests.support.web import PAGES


@pytest.fixture
async def get(tmp_path):
    config = tmp_path / "stablehand.toml"
    config.write_text('state_dir = "state"\nlisten = "127.0.0.1:0"\n')
    async with (
        running(LiveSettings(config, {}), Clock()) as daemon,
        ClientSession(daemon.url) as client,
    ):

        def get(path, token_file="read-token"):
            token = (tmp_path / "state" / token_file).read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            return client.get(path, headers=headers, allow_redirects=False)

        yield get


async def test_the_operator_is_led_to_set_up_and_every_page_still_works(get):
    assert (await get("/", "token")).headers["Location"] == "/setup"
    assert "not connected to GitHub" in await (await get("/")).text()
    for path in [*PAGES, "/metrics"]:
        assert (await get(path)).status == 200


async def test_a_stalled_loop_fails_the_health_check_and_leads_the_page(get, monkeypatch):
    assert (await get("/healthz")).status == 200
    monkeypatch.setattr("app.daemon.STALLED_AFTER", -1)
    reply = await get("/healthz")
    assert (reply.status, (await reply.json())["failing"]) == (503, ["daemon:stalled"])
    assert "poller" in (await reply.json())["stalled"]
    assert "Stablehand is stuck: no progress in" in await (await get("/")).text()
