"""Set-up's rules, over HTTP, with the daemon in this process."""

import html
import json
import os
import pwd
import re
import tempfile
import tomllib
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from app.clock import Clock
from app.daemon import running
from app.settings import ProcessHost
from app.settings.live import LiveSettings
from app.simulator import Simulator
from app.web.setup import job_user
from tests.support.needs import need

HOST = {"choice": "trust", "own_root": "runners", "label": "build", "ceiling": "2"}


class Visitor:
    """Someone going through set-up, on a config file that already holds a few lines."""

    def __init__(self, folder, sim, http):
        self.folder, self.sim, self.http = folder, sim, http
        self.path = folder / "stablehand.toml"
        self.original = (
            'state_dir = "state"  # mine\nlisten = "127.0.0.1:0"\n\n'
            f'[github]\n# ours\nurl = "{sim.web_url}"\n'
        )
        self.path.write_text(self.original)
        self.daemon = AsyncExitStack()

    async def start(self):
        await self.daemon.aclose()
        self.settings = LiveSettings(self.path, {"STABLEHAND_GITHUB__API_URL": self.sim.api_url})
        self.url = (await self.daemon.enter_async_context(running(self.settings, Clock()))).url

    @property
    def config(self):
        return tomllib.loads(self.path.read_text())

    async def go(self, address, form=None, token="token"):
        """Follow redirects, and return the text of the page that they end on."""
        method = "GET" if form is None else "POST"
        while True:
            url = address if "://" in address else self.url + address
            bearer = f"Bearer {(self.folder / 'state' / token).read_text().strip()}"
            headers = {"Authorization": bearer} if url.startswith(self.url) else {}
            options = {"data": form, "headers": headers, "allow_redirects": False}
            async with self.http.request(method, url, **options) as reply:
                self.at, self.status, self.html = reply.url.path, reply.status, await reply.text()
            if "Location" not in reply.headers:
                return html.unescape(self.html)
            method, form, address = "GET", None, reply.headers["Location"]

    def find(self, pattern):
        return html.unescape(re.search(pattern, self.html, re.DOTALL)[1])

    async def confirm_on_github(self, **answers):
        """Returns the address to which GitHub sends the browser back."""
        await self.go("/setup/github", {"account": "acme", "kind": "org", **answers})
        manifest = self.find('name="manifest" value="([^"]*)"')
        await self.go(self.find('action="(http[^"]*)"'), {"manifest": manifest})
        draft = self.sim.web_url + self.find('action="([^"]*)"')
        async with self.http.post(draft, allow_redirects=False) as reply:
            return reply.headers["Location"]

    async def up_to_the_host(self, **answers):
        await self.go(await self.confirm_on_github(**answers))
        self.sim.install("acme")
        return await self.go("/setup")


@pytest.fixture
async def visitor(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/d.sock")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    async with Simulator() as sim, aiohttp.ClientSession() as http:
        sim.add_repo("acme/web")
        visitor = Visitor(tmp_path, sim, http)
        await visitor.start()
        yield visitor
        await visitor.daemon.aclose()


async def test_set_up_resumes_after_a_restart_at_every_step_and_then_closes(visitor):
    async def resumed():
        await visitor.start()
        return await visitor.go("/setup")

    await visitor.go("/setup/github", {"account": "acme", "kind": "repo"})
    assert "Administration" in await resumed()
    await visitor.go(await visitor.confirm_on_github(kind="repo"))
    assert "Install on your organization" in await resumed()
    visitor.sim.install("acme")
    assert "Where should jobs run?" in await resumed()
    await visitor.go("/setup/host", HOST)
    assert "runs-on: [self-hosted, build]" in await resumed()
    await visitor.go("/setup/finish", {})
    await resumed()
    await visitor.go("/setup/live", {})

    assert visitor.at == "/" and visitor.settings.current.autoscale == "dry-run"
    assert visitor.config["pools"]["default"]["scope"] == "repo"
    assert "webhook_secret_file" not in visitor.config["github"]
    assert set(visitor.original.splitlines()) < set(visitor.path.read_text().splitlines())


async def test_a_reply_with_another_state_is_not_redeemed(visitor):
    back = await visitor.confirm_on_github()
    for wrong in (back.replace("state=", "state=x"), back.partition("&state")[0]):
        await visitor.go(wrong)
        assert visitor.status == 400 and visitor.path.read_text() == visitor.original
    await visitor.go(back)
    assert visitor.config["github"]["app_id"] == visitor.sim.app.id


async def test_an_installation_counts_only_once_github_confirms_it(visitor):
    await visitor.go(await visitor.confirm_on_github())
    assert "Install the App" in await visitor.go("/setup/installed?installation_id=1")
    assert "Install the App" in await visitor.go("/setup/host", HOST)
    assert "hosts" not in visitor.config


async def test_the_read_token_cannot_see_set_up(visitor):
    await visitor.go("/setup/create", token="read-token")
    assert visitor.status == 403


async def test_a_config_with_an_app_and_a_host_never_opens_set_up(visitor):
    app = visitor.sim.create_app()
    (visitor.folder / "app.pem").write_text(app.pem)
    text = f'{visitor.original}app_id = {app.id}\nprivate_key_file = "app.pem"\n[hosts.mine]\n'
    visitor.path.write_text(text)
    await visitor.start()
    for address, form in (("/setup", None), ("/setup/host", HOST), ("/setup/live", {})):
        await visitor.go(address, form)
        assert visitor.at == "/"
    assert visitor.path.read_text() == text and visitor.settings.current.autoscale == "dry-run"


async def test_an_existing_app_is_tried_before_it_is_saved(visitor):
    app = visitor.sim.create_app()
    form = {"app_id": app.id, "private_key": app.pem.replace("\n", "\r\n"), "webhook_secret": "s3"}
    assert "whole .pem file" in await visitor.go("/setup/existing", form | {"private_key": "x"})
    refusal = await visitor.go("/setup/existing", form | {"app_id": app.id + 1})
    assert "GitHub answered" in refusal and app.pem.split("\n")[1] not in refusal
    assert visitor.path.read_text() == visitor.original

    assert "Install the App" in await visitor.go("/setup/existing", form)
    assert visitor.settings.credentials.webhook_secret == b"s3"


async def test_a_read_only_config_is_announced_and_its_text_shown(visitor):
    def paste(text):
        visitor.path.unlink()
        visitor.path.write_text(text)
        visitor.path.chmod(0o444)
        visitor.settings.reload()

    visitor.path.chmod(0o444)
    assert "is read-only" in await visitor.go("/setup")
    await visitor.go(await visitor.confirm_on_github())
    assert visitor.path.read_text() == visitor.original
    paste(visitor.original.partition("[github]")[0] + visitor.find("<pre><code>(.*)</code></pre>"))
    assert visitor.settings.current.github.url == visitor.sim.web_url
    visitor.sim.install("acme")
    await visitor.go("/setup/host", HOST)
    paste(visitor.path.read_text() + visitor.find("<pre><code>(.*)</code></pre>"))
    assert "Go live" in await visitor.go("/setup") and visitor.at == "/setup/live"


async def test_a_wrong_host_is_refused_with_the_answers_kept(visitor):
    await visitor.up_to_the_host()
    before = visitor.path.read_text()
    for change, words in [
        ({"own_root": "my runners"}, "has a space"),
        ({"own_root": "state/runners"}, "keep it apart"),
        ({"own_root": "stablehand.toml/runners"}, "cannot write to"),
        ({"own_root": ""}, "Folder for runners"),
        ({"ceiling": "0"}, "ceiling"),
        ({"ceiling": "many"}, "Jobs at once"),
        ({"choice": "docker"}, "no longer answers"),
        ({"choice": "user", "run_as": "a b", "shared_root": "runners"}, "User for jobs"),
    ]:
        assert words in await visitor.go("/setup/host", HOST | {"label": '"><b>'} | change)
        assert visitor.status == 400 and 'value="&#34;&gt;&lt;b&gt;"' in visitor.html
    assert visitor.path.read_text() == before


async def test_a_separate_user_is_not_saved_until_it_works(visitor):
    await visitor.up_to_the_host()
    form = HOST | {"choice": "user", "run_as": "no-such-user", "shared_root": "runners"}
    assert "there is no such user" in await visitor.go("/setup/host", form)
    assert "no-such-user\n" in visitor.find("<pre><code>(.*)</code></pre>")
    assert "hosts" not in visitor.config
    assert 'value="no-such-user"' in await visitor.go("/setup")


async def test_a_separate_user_is_saved_once_it_can_reach_the_folder(visitor):
    need(os.geteuid() == 0, "root, to act as another user")
    await visitor.up_to_the_host()
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        form = HOST | {"choice": "user", "run_as": "nobody", "shared_root": root}
        assert "nobody cannot list" in await visitor.go("/setup/host", form)
        Path(root).chmod(0o755)
        assert "Go live" in await visitor.go("/setup/host", form) and visitor.at == "/setup/live"
        assert "who reaches no secret" in await visitor.go("/doctor")
        await visitor.daemon.aclose()
    assert visitor.config["hosts"]["local"]["run_as"] == "nobody"


def test_an_unprivileged_daemon_is_told_its_sudo_rule(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam("nobody").pw_uid)
    commands = job_user.commands(ProcessHost(run_as="ci", root=tmp_path / "it's"))
    assert "nobody ALL=(ci) NOPASSWD" in commands and "visudo" in commands
    assert f"-o nobody '{tmp_path}/it'\"'\"'s'" in commands


async def test_an_engine_that_answers_is_preselected_beside_adopted_runners(visitor):
    async def ping(request):
        return web.Response(text="OK", status=200 if request.path == "/_ping" else 503)

    engine = web.ServerRunner(web.Server(ping))
    await engine.setup()
    await web.UnixSite(engine, visitor.folder / "d.sock").start()
    visitor.daemon.push_async_callback(engine.cleanup)
    folder = visitor.folder / "actions-runner"
    folder.mkdir()
    runner = {"agentId": 1, "agentName": "mini", "gitHubUrl": f"{visitor.sim.web_url}/acme/web"}
    (folder / ".runner").write_text(json.dumps(runner))

    form = await visitor.up_to_the_host()
    assert 'value="docker" checked' in form and f'value="{folder}"' in form
    assert "kubernetes" not in form
    await visitor.go("/setup/host", HOST | {"choice": "docker", "runner_dirs": str(folder)})
    assert visitor.config["hosts"]["local"]["url"] == os.environ["DOCKER_HOST"]
    assert visitor.config["hosts"]["adopted"] == {"runner_dirs": [str(folder)]}
    assert visitor.config["pools"]["default"]["hosts"] == ["local"]


async def test_in_a_cluster_pods_are_preselected(visitor, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert 'value="kubernetes" checked' in await visitor.up_to_the_host()
    visitor.path.chmod(0o444)  # as a ConfigMap is
    await visitor.go("/setup/host", HOST | {"choice": "kubernetes", "namespace": "ci"})
    host = tomllib.loads(visitor.find("<pre><code>(.*)</code></pre>"))["hosts"]["cluster"]
    assert host == {"backend": "kubernetes", "namespace": "ci", "ceiling": 2}
