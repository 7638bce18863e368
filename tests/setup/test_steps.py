"""Set-up's rules, over HTTP, with the daemon in this process."""

import html
import json
import os
import re
import tempfile
import tomllib
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from app.clock import Clock
from app.daemon import running
from app.model.host import Platform
from app.settings.live import LiveSettings
from app.simulator import Simulator
from app.web.setup import existing, machine
from tests.support.needs import need
from tests.support.waiting import eventually

HOST = {"choice": "trust", "own_root": "runners", "label": "build", "ceiling": "2"}
ORG = {"actions": "read", "organization_self_hosted_runners": "write"}
REPO = {"actions": "read", "administration": "write"}


def another_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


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
    for change, words in [
        ({"app_id": app.id + 1}, f"App ID: {visitor.sim.web_url} has no App"),
        ({"app_id": "Iv23liAbCd"}, "App ID: that is the Client ID"),
        ({"private_key": another_key()}, f"Private key: it is not a key of App {app.id}"),
    ]:
        refusal = await visitor.go("/setup/existing", form | change)
        assert words in refusal and "web token" not in refusal
        assert (form | change)["private_key"] in refusal and 'value="s3"' in refusal
    assert visitor.path.read_text() == visitor.original

    assert "Install the App" in await visitor.go("/setup/existing", form)
    assert visitor.settings.credentials.webhook_secret == b"s3"
    assert "The webhook secret is unproved" in await visitor.go("/setup")


async def test_a_webhook_secret_is_proved_by_a_redelivery(visitor, monkeypatch):
    monkeypatch.setattr(existing, "PROOF_INTERVAL", 0.05)
    monkeypatch.setattr(existing, "PROOF_ATTEMPTS", 1000)
    app = visitor.sim.create_app(webhook_url=f"{visitor.url}/webhook", webhook_secret="right")
    visitor.sim.webhooks.ping()
    await eventually(lambda: visitor.sim.webhooks.log)
    form = {"app_id": app.id, "private_key": app.pem, "webhook_secret": "wrong"}
    assert "this is not the App's secret" in await visitor.go("/setup/existing", form)
    proved = await visitor.go("/setup/webhook", {"webhook_secret": " right\n"})
    assert "the webhook secret is right" in proved and "Test it again" not in proved


@pytest.mark.parametrize(
    ("permissions", "accounts", "pool"),
    [
        (ORG, ["acme"], {"scope": "org"}),
        (ORG, ["acme", "me"], {"scope": "org", "repos": ["acme/*"]}),
        (ORG | REPO, ["acme", "me"], {"scope": "repo"}),
        (ORG, ["me"], None),
    ],
)
async def test_the_scope_is_one_that_the_app_may_use(visitor, permissions, accounts, pool):
    app = visitor.sim.create_app(permissions=permissions)
    visitor.sim.add_account("me", user=True)
    for account in accounts:
        visitor.sim.install(account)
    await visitor.go("/setup/existing", {"app_id": app.id, "private_key": app.pem})
    said = await visitor.go("/setup/host", HOST)
    if pool:
        assert visitor.config["pools"]["default"] == {"labels": ["build"], **pool}
    else:
        assert "cannot register runners on me" in said and "pools" not in visitor.config


async def test_an_app_that_cannot_register_runners_is_not_saved(visitor):
    app = visitor.sim.create_app(permissions={"actions": "read"})
    said = await visitor.go("/setup/existing", {"app_id": app.id, "private_key": app.pem})
    assert "needs permission to write" in said and visitor.path.read_text() == visitor.original


async def test_an_app_under_the_wrong_owner_can_be_left_at_the_last_step(visitor):
    await visitor.up_to_the_host()
    assert "Use a different App" in await visitor.go("/setup/host", HOST)
    first = visitor.sim.app
    assert f'apps/{first.slug}"' in await visitor.go("/setup/different")
    assert "still exists on GitHub" in await visitor.go("/setup/different", {})
    assert visitor.path.read_text().strip() == visitor.original.strip()

    visitor.sim.add_repo("right/api")
    await visitor.go(await visitor.confirm_on_github(account="right", kind="repo"))
    visitor.sim.install("right")
    assert 'value="build"' in await visitor.go("/setup")
    await visitor.go("/setup/host", HOST)
    assert visitor.config["github"]["app_id"] == visitor.sim.app.id != first.id
    assert visitor.config["pools"]["default"]["scope"] == "repo"


async def test_a_personal_app_does_not_name_the_organization_typed_before(visitor):
    await visitor.go("/setup/github", {"account": "acme", "kind": "personal"})
    assert visitor.at == "/setup/create" and "acme" not in visitor.html


async def test_the_github_address_outlasts_a_mistake(visitor):
    visitor.path.write_text(visitor.original.partition("[github]")[0])
    await visitor.start()
    form = {"account": "a b", "kind": "org", "github_url": visitor.sim.web_url}
    await visitor.go("/setup/github", form)
    for path in ("/setup", "/setup/existing"):
        assert f'value="{visitor.sim.web_url}"' in await visitor.go(path)


async def test_a_suspended_installation_is_not_told_to_install(visitor):
    await visitor.go(await visitor.confirm_on_github())
    installation = visitor.sim.install("acme")
    visitor.sim.suspend(installation)
    said = await visitor.go("/setup/host", HOST)
    assert f"/organizations/acme/settings/installations/{installation.id}" in said
    assert "Install on" not in said and "hosts" not in visitor.config


async def test_going_back_changes_what_set_up_wrote_and_nothing_else(visitor):
    await visitor.up_to_the_host()
    assert 'href="/setup/host">Back' in await visitor.go("/setup/host", HOST)
    visitor.path.write_text(visitor.path.read_text() + "max = 3  # mine too\n")
    assert 'value="build"' in await visitor.go("/setup/host")
    await visitor.go("/setup/host", HOST | {"label": "gpu linux", "ceiling": ""})
    assert "ceiling" not in visitor.config["hosts"]["local"]
    assert visitor.settings.current.pools["default"].labels == ("gpu", "linux")
    assert "max = 3  # mine too" in visitor.path.read_text()
    visitor.path.chmod(0o444)
    assert "Change the host there" in await visitor.go("/setup/host", HOST)


async def test_a_second_tab_is_told_that_its_answers_were_not_used(visitor):
    back = await visitor.confirm_on_github()
    await visitor.go(back)
    assert "not saved" in await visitor.go("/setup/github", {"account": "other", "kind": "org"})
    assert "already has an App" in await visitor.go(back)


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
        ({"ceiling": "0"}, "Jobs at once"),
        ({"ceiling": "many"}, "Jobs at once"),
        ({"choice": "docker"}, "no longer answers"),
        ({"choice": "user", "run_as": "a b", "shared_root": "runners"}, "Users for jobs"),
    ]:
        assert words in await visitor.go("/setup/host", HOST | {"label": '"><b>'} | change)
        assert visitor.status == 400 and 'value="&#34;&gt;&lt;b&gt;"' in visitor.html
    assert "Label: fill it in" in await visitor.go("/setup/host", HOST | {"label": " , "})
    assert visitor.path.read_text() == before


async def test_a_separate_user_is_not_saved_until_it_works(visitor):
    await visitor.up_to_the_host()
    form = HOST | {"choice": "user", "run_as": "no-such-user", "shared_root": "runners"}
    assert "there is no such user" in await visitor.go("/setup/host", form)
    assert "no-such-user" in visitor.find("<pre><code>(.*)</code></pre>")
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


async def test_a_group_of_users_is_preselected_with_the_commands_that_make_it(visitor, monkeypatch):
    form = await visitor.up_to_the_host()
    assert 'value="user" checked' in form and 'value="%stablehand-jobs"' in form
    monkeypatch.setattr("app.web.setup.host_steps._own_user", lambda: "nobody")
    answers = HOST | {"choice": "user", "run_as": "%no-such-group", "shared_root": "runners"}
    assert "there is no such group" in await visitor.go("/setup/host", answers)
    commands = visitor.find("<pre><code>(.*)</code></pre>")
    assert "no-such-group-32" in commands and "nobody ALL=(%no-such-group) NOPASSWD" in commands
    assert "hosts" not in visitor.config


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


async def test_on_a_mac_the_choice_follows_from_what_jobs_need(visitor, monkeypatch):
    async def engine():
        return "unix:///var/run/docker.sock"

    monkeypatch.setattr(machine, "_engine_url", engine)
    monkeypatch.setattr(machine, "this_platform", lambda: Platform("macOS"))
    form = await visitor.up_to_the_host()
    assert "What do your jobs need?" in form and " checked" not in form
    await visitor.go(
        "/setup/host", HOST | {"choice": visitor.find(r'value="(\w+)"[^>]*>\s*<span>Simul')}
    )
    assert visitor.config["hosts"]["local"]["trust_jobs"]


async def test_in_a_cluster_pods_are_preselected(visitor, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert 'value="kubernetes" checked' in await visitor.up_to_the_host()
    visitor.path.chmod(0o444)  # as a ConfigMap is
    await visitor.go("/setup/host", HOST | {"choice": "kubernetes", "namespace": "ci"})
    host = tomllib.loads(visitor.find("<pre><code>(.*)</code></pre>"))["hosts"]["cluster"]
    assert host == {"backend": "kubernetes", "namespace": "ci", "ceiling": 2}
