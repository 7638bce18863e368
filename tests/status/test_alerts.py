"""Alerts through Apprise, to real HTTP and SMTP servers."""

import asyncio
import email.policy
import sys
from contextlib import asynccontextmanager
from email import message_from_bytes
from functools import partial

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from aiosmtpd.smtp import SMTP

from app.network import Network
from app.status.alerts.delivery import NotDelivered, send
from app.status.alerts.messages import Message
from tests.settings.company import private_ca, tinyproxy
from tests.support.cli import Cli
from tests.support.waiting import eventually
from tests.support.web import Visitor

SECRET = "s3cret-topic"
HELLO = Message("Title", "Body", "info")


class Hook:
    def __init__(self):
        self.status, self.bodies, self.requests = 200, [], []
        self.answering = asyncio.Event()
        self.answering.set()

    async def handle(self, request):
        self.requests.append(request)
        await self.answering.wait()
        if self.status == 200 and request.method == "POST":
            self.bodies.append(await request.json())
        return web.Response(status=self.status)

    def titles(self):
        return [body["title"] for body in self.bodies]


@asynccontextmanager
async def hook_server(**options):
    hook, app = Hook(), web.Application()
    app.router.add_route("*", "/{path:.*}", hook.handle)
    server = TestServer(app)
    await server.start_server(**options)
    hook.address = f"127.0.0.1:{server.port}"
    hook.url = f"json://{hook.address}/{SECRET}"
    yield hook
    hook.answering.set()
    await server.close()


@pytest.fixture
async def hook():
    async with hook_server() as hook:
        yield hook


class Mailbox(list):
    async def handle_DATA(self, _server, _session, envelope):
        self.append(message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@asynccontextmanager
async def mail_server(tls=None):
    mailbox, loop = Mailbox(), asyncio.get_running_loop()
    session = partial(SMTP, mailbox, hostname="test", tls_context=tls, require_starttls=bool(tls))
    async with await loop.create_server(session, "127.0.0.1") as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        scheme = "mailtos" if tls else "mailto"
        mailbox.url = f"{scheme}://{address}?from=ci@example.com&to=ops@example.com"
        yield mailbox


@pytest.fixture
async def mailbox():
    async with mail_server() as mailbox:
        yield mailbox


def run(hurried, *arguments):
    return asyncio.to_thread(Cli(hurried.config_path), *arguments)


def keys(hurried):
    return [problem.key for problem in hurried.services.monitor.assess().problems]


async def test_a_long_wait_reaches_a_hook_ntfy_and_mail_as_text(hurried, hook, mailbox):
    urls = [hook.url, f"ntfy://{hook.address}/ci", mailbox.url]
    config = {"alerts": {"urls": urls, "wait_over": "5s"}, "public_url": "https://ci.test"}
    async with hurried.running(pools={"build": {"max": 0}}, **config) as sim:
        job = sim.queue(hurried.repo, ["build"], name="<b>é</b> @all\r\nBcc: x@example.com")
        await hurried.until_cause(job, "pool-limit")
        await hurried.clock.until(lambda: keys(hurried), 30)
        await eventually(lambda: len(hook.bodies) == 2 and mailbox)
    assert "apprise" not in sys.modules
    [mail] = mailbox
    title = "Stablehand: 1 job is waiting for room in a pool"
    assert [*hook.titles(), mail["Subject"]] == [title] * 3
    assert (mail.get_content_type(), mail["Bcc"]) == ("text/plain", None)
    for text in (mail.get_content(), *(body["message"] for body in hook.bodies)):
        assert r"<b>é</b> @all\r\nBcc" in text.replace("\u200b", "")
        assert "@all" not in text and "<b>" not in text
        assert "raise pools.build.max" in text and "https://ci.test/queue?cause=pool-limit" in text


async def test_a_receiver_that_is_down_gets_it_later_and_a_restart_repeats_nothing(
    hurried, hook, caplog
):
    clock, hook.status = hurried.clock, 503
    async with hurried.running(alerts={"urls": [hook.url], "after": "20s"}):
        await run(hurried, "hosts", "drain", "local")
        await clock.until(lambda: hurried.services.monitor.alerts.unsent, 60)
        await eventually(lambda: len(keys(hurried)) == 2)
        drained, unheard = (await hurried.get("/api/v1/problems"))["problems"]
        assert "Alerts do not reach receiver 1 (json)" in unheard["summary"]
        pages = [await hurried.get(path) for path in ("/", "/doctor", "/settings", "/metrics")]
    hook.status = 200
    async with hurried.running():
        await eventually(lambda: hook.bodies and not hurried.services.monitor.alerts.unsent)
    async with hurried.running():
        await clock.skip(90, step=5)
        assert (await hurried.get("/api/v1/problems"))["problems"] == [drained]
        assert not hurried.services.monitor.alerts.unsent
        await run(hurried, "hosts", "resume", "local")
        await clock.until(lambda: hurried.services.monitor.alerts.unsent, 60)
        await eventually(lambda: len(hook.bodies) == 2)
    assert hook.titles() == [
        "Stablehand: Host local is drained",
        "Stablehand, cleared: Host local is drained",
    ]
    stored = b"".join(path.read_bytes() for path in hurried.state_dir.glob("stablehand.db*"))
    assert SECRET not in "".join([*pages, caplog.text]) and SECRET.encode() not in stored


async def test_a_trial_says_of_each_receiver_whether_it_was_reached(hurried, hook):
    async with hurried.running():
        assert "add alerts.urls" in (await run(hurried, "alerts", "test")).failure
    async with hurried.running(alerts={"urls": [hook.url, f"nosuch://{SECRET}"]}):
        outcome = await run(hurried, "alerts", "test")
        assert (outcome.code, outcome.out.splitlines()) == (
            1,
            [
                "The test was sent to receiver 1 (json).",
                "The test was not sent to receiver 2 (nosuch). "
                "Apprise does not understand the receiver's URL. "
                "Write it like ntfys://HOST/TOPIC, slack://A/B/C or https://HOST/PATH.",
            ],
        )
        page = await (await Visitor.sign_in(hurried)).submit("/alerts/test")
        assert "The test was sent to receiver 1 (json)." in page.text
    assert hook.titles() == ["Stablehand: this is a test"] * 2


async def test_the_heartbeat_stops_while_the_daemon_is_unhealthy(hurried, hook, monkeypatch):
    clock = hurried.clock
    async with hurried.running(alerts={"heartbeat_url": f"http://{hook.address}/{SECRET}"}):
        await clock.until(lambda: len(hook.requests) == 2, 120, step=5)
        hook.status = 404
        await clock.until(lambda: keys(hurried) == ["alerts:heartbeat"], 120, step=5)
        assert SECRET not in await hurried.get("/")
        monkeypatch.setattr("app.daemon.STALLED_AFTER", -1)
        await clock.skip(130, step=10)
        assert len(hook.requests) == 3


async def test_a_receiver_that_hangs_is_cut_off(hook, monkeypatch):
    hook.answering.clear()
    monkeypatch.setattr("app.status.alerts.delivery.TIMEOUT", 0.2)
    with pytest.raises(NotDelivered, match="did not answer"):
        await send(hook.url, HELLO, Network())


async def test_it_goes_through_the_proxy_trusts_the_ca_and_reads_no_netrc(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password private")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    tls = private_ca(ca_file := tmp_path / "ca.pem")
    async with tinyproxy(tmp_path) as proxy, hook_server(ssl=tls) as hook:
        url = f"jsons://{hook.address}/"
        with pytest.raises(NotDelivered):
            await send(url, HELLO, Network(proxy.url, ()))
        await send(url, HELLO, Network(proxy.url, (), ca_file.read_text()))
        assert hook.titles() == ["Title"] and "Authorization" not in hook.requests[0].headers
        assert [line.split()[:2] for line in proxy.requests] == [["CONNECT", hook.address]] * 2


async def test_mail_trusts_the_ca(tmp_path):
    async with mail_server(private_ca(ca_file := tmp_path / "ca.pem")) as mailbox:
        with pytest.raises(NotDelivered):
            await send(mailbox.url, HELLO, Network())
        await send(mailbox.url, HELLO, Network(ca=ca_file.read_text()))
    assert [mail["Subject"] for mail in mailbox] == ["Title"]


async def test_a_standing_problem_outlasts_restarts_and_reaches_a_later_receiver_once(
    hurried, hook
):
    hurried.configure(autoscale="off", alerts={"urls": [hook.url], "after": "60s"})
    for _ in range(4):
        async with hurried.running():
            await hurried.clock.skip(20, step=4)
            await eventually(lambda: not hurried.services.monitor.alerts.unsent)
    assert len(hook.bodies) == 1
    async with hook_server() as later, hurried.running(alerts={"urls": [hook.url, later.url]}):
        await hurried.clock.until(lambda: later.bodies, 30)
        await hurried.clock.skip(70, step=10)
        await eventually(lambda: not hurried.services.monitor.alerts.unsent)
    title = "Stablehand: Autoscaling is off, so no runner will start"
    assert hook.titles() == later.titles() == [title]


async def test_a_plain_web_address_gets_the_json_as_it_was_written(hook):
    await send(f"http://{hook.address}/in/a%20b/?method=x&sig=a%2Bb%2F", HELLO, Network())
    [request] = hook.requests
    assert (hook.titles(), request.path) == (["Title"], "/in/a b/")
    assert dict(request.query) == {"method": "x", "sig": "a+b/"}


async def test_a_url_that_cannot_work_is_a_problem_before_anything_is_sent(hurried):
    async with hurried.running(alerts={"urls": [f"slak://{SECRET}"]}):
        await hurried.clock.until(lambda: keys(hurried), 30, step=0)
        [problem] = hurried.services.monitor.problems
    assert "receiver 1 (slak). Apprise does not understand" in problem.summary
