"""A daemon in this process, with nothing configured."""

from dataclasses import replace

import pytest
from aiohttp.test_utils import TestClient, TestServer

from app.clock import Clock
from app.daemon import running
from app.settings.live import LiveSettings
from app.web.server import build_app
from tests.support.web import PAGES


@pytest.fixture
def stalled():
    return []


@pytest.fixture
async def get(tmp_path, stalled):
    config = tmp_path / "stablehand.toml"
    config.write_text('state_dir = "state"\nlisten = "127.0.0.1:0"\n')
    async with running(LiveSettings(config, {}), Clock()) as daemon:
        app = build_app(replace(daemon.services, stalled=stalled.copy), daemon.access, None)
        async with TestClient(TestServer(app)) as client:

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


async def test_a_stalled_loop_fails_the_health_check_and_leads_the_page(get, stalled):
    assert (await get("/healthz")).status == 200
    stalled.append("poller")
    reply = await get("/healthz")
    assert (reply.status, await reply.json()) == (503, {"ok": False, "stalled": ["poller"]})
    assert "no progress in poller" in await (await get("/")).text()
