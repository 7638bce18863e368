"""Another version is installed over a daemon that is running."""

import shutil
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from app import statedir
from tests.e2e.test_persistent_fleets import run_a_job
from tests.support import stable as stable_module
from tests.support.stable import Stable
from tests.support.waiting import eventually

PROJECT = Path(__file__).parents[2]
PAGES = ["/", "/queue", "/runners", "/capacity", "/github", "/doctor", "/settings", "/history"]


def install(site, number, commit):
    """Put a copy of this checkout there, as pip does."""
    shutil.rmtree(site, ignore_errors=True)
    for package in ("app", "hooks", "poller", "webhooks"):
        shutil.copytree(PROJECT / package, site / package)
    shutil.copy(PROJECT / "app-manifest.json", site)
    (site / "app/COMMIT").write_text(commit)
    (about := site / f"stablehand-{number}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: stablehand\nVersion: {number}\n")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(stable_module, "COMMAND", (sys.executable, "-P", "-m", "app.cli"))
    install(tmp_path / "site", "0.2.0", "aaaaaaa")
    return tmp_path / "site"


async def test_the_daemon_works_on_and_commands_say_to_restart_it(tmp_path, site):
    async with Stable(tmp_path, forked=False) as stable:
        stable.env["PYTHONPATH"] = str(site)
        await stable.start()
        install(site, "0.3.0", "bbbbbbb")
        said = await stable.cli("status")
        assert "runs 0.2.0 (commit aaaaaaa), and 0.3.0 (commit bbbbbbb) is" in said.stderr
        assert "Restart the daemon" in said.stdout

        for file in (path for path in site.rglob("*") if path.is_file()):
            if ".dist-info" not in str(file) and file.name != "COMMIT":
                file.write_text("{% of another version")
        await run_a_job(stable)
        for path in PAGES:
            assert "</html>" in await stable.get(path)
        engine = {"backend": "docker", "url": f"unix://{tmp_path}/none.sock"}
        stable.configure(hosts={"engine": engine})
        await eventually(lambda: "host engine is down: Restart the daemon" in stable.log)
        await run_a_job(stable)
        assert "Traceback" not in stable.log


async def test_a_reply_of_an_earlier_release_is_no_traceback(stable):
    async def answer(_request):
        return web.json_response({"of": "another shape"})

    stable.configure()
    (earlier := web.Application()).router.add_get("/{path:.*}", answer)
    async with TestServer(earlier) as server:
        url = f"http://127.0.0.1:{server.port}"
        with statedir.claimed(stable.state_dir), statedir.advertised(stable.state_dir, url):
            (stable.state_dir / "token").write_text("token")
            said = await stable.cli("status")
    assert (said.returncode, "Traceback" in said.stderr) == (1, False)
    assert "runs an earlier version" in said.stderr
    assert "Restart the daemon" in said.stderr
