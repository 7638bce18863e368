"""`[network]` and the proxy variables, through a real proxy to a server with a private CA."""

import asyncio
import os
import ssl
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from app import network
from app.network import Network
from app.settings import SettingsError
from app.settings.inherited import passed_variables
from app.settings.live import LiveSettings
from app.settings.network import parse_proxy
from tests.settings.company import PASSWORD, private_ca, tinyproxy
from tests.support.needs import program

LIBRARY = """
import pathlib, sys
from app.network import applied_to_this_process
from app.settings.live import LiveSettings

with applied_to_this_process(LiveSettings(pathlib.Path(sys.argv[1]), {}).network):
    import requests
    print(requests.get(sys.argv[2]).text, end="")
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".netrc").write_text("default login me password from-netrc\n")
    (tmp_path / ".netrc").chmod(0o600)


@pytest.fixture
async def proxy(tmp_path):
    async with tinyproxy(tmp_path) as proxy:
        yield proxy


async def answer(request):
    if to := request.query.get("to"):
        raise web.HTTPFound(to)
    logins = [value for name, value in request.headers.items() if "authorization" in name.lower()]
    return web.Response(text=f"logins: {logins}")


@pytest.fixture
async def secure(tmp_path):
    server = RawTestServer(answer, host="127.0.0.1")
    await server.start_server(ssl=private_ca(tmp_path / "ca.pem"))
    yield server.make_url("/")
    await server.close()


@pytest.fixture
async def plain():
    async with RawTestServer(answer, host="127.0.0.1") as server:
        yield server.make_url("/")


@pytest.fixture
def configured(tmp_path):
    def configured(proxy, more='ca_file = "ca.pem"'):
        (tmp_path / "proxy").write_text(f"\ufeff{proxy}\r\n")
        (tmp_path / "stablehand.toml").write_text(f'[network]\nproxy_file = "proxy"\n{more}')
        return LiveSettings(tmp_path / "stablehand.toml", {}).network

    return configured


async def fetch(settings, url):
    async with network.client(lambda: settings, raise_for_status=True) as http:
        return await (await http.get(url)).text()


async def output_of(*command, **options):
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdout=asyncio.subprocess.PIPE, **options
    )
    return (await process.communicate())[0].decode()


async def test_requests_go_through_the_proxy_and_carry_no_login(proxy, secure, plain, configured):
    settings = configured(proxy.url)
    assert await fetch(settings, secure) == await fetch(settings, plain) == "logins: []"
    assert [line.split()[0] for line in proxy.requests] == ["CONNECT", "GET"]


async def test_the_environments_proxy_needs_no_scheme(proxy, plain, monkeypatch):
    monkeypatch.setenv("http_proxy", proxy.url.removeprefix("http://"))
    assert await fetch(Network(), plain) == "logins: []"
    assert len(proxy.requests) == 1


async def test_a_redirect_past_the_proxy_leaves_its_password_behind(proxy, plain, configured):
    settings = configured(proxy.url, 'no_proxy = ["localhost"]')
    direct = plain.with_host("localhost")
    assert await fetch(settings, plain.with_query(to=str(direct))) == "logins: []"
    assert len(proxy.requests) == 1


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [
        ("*", True),
        ("example.com, 127.0.0.0/8", True),
        ("127.0.0.1:{port}", True),
        ("127.0.0.1:1", False),
        ("27.0.0.1,10.0.0.0/8", False),
    ],
)
async def test_no_proxy_is_read_as_curl_reads_it(proxy, plain, monkeypatch, no_proxy, is_direct):
    monkeypatch.setenv("NO_PROXY", no_proxy.format(port=plain.port))
    await fetch(Network(proxy.url), plain)
    assert (proxy.requests == []) == is_direct


@pytest.mark.parametrize(
    ("address", "words"),
    [
        (f"you:{PASSWORD}@{{address}}", "user and password"),
        (f"me:{PASSWORD}@{{address}}", "`network.ca_file`"),
        (f"http://me:{PASSWORD}@127.0.0.1:port", "the proxy's address is not valid"),
        (f"socks5://me:{PASSWORD}@{{address}}", "the proxy's address is not valid"),
    ],
)
async def test_a_failure_names_its_cause_and_no_password(
    proxy, secure, monkeypatch, address, words
):
    monkeypatch.setenv("https_proxy", address.format(address=proxy.address))
    with pytest.raises(aiohttp.ClientError) as raised:
        await fetch(Network(), secure)
    assert words in network.failure_reason(raised.value)
    assert PASSWORD not in str(raised.value)


async def test_a_ca_that_strict_checking_refuses_is_accepted(secure, tmp_path):
    strict = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with pytest.raises(ssl.SSLCertVerificationError):
        await asyncio.open_connection(secure.host, secure.port, ssl=strict)
    assert await fetch(Network(ca=(tmp_path / "ca.pem").read_text()), secure) == "logins: []"


async def test_a_library_in_a_child_process_follows_too(proxy, secure, configured, tmp_path):
    configured(proxy.url)
    said = await output_of(sys.executable, "-c", LIBRARY, tmp_path / "stablehand.toml", secure)
    assert (said, len(proxy.requests)) == ("logins: []", 1)


async def test_a_jobs_curl_gets_through(proxy, secure, configured, tmp_path):
    settings, bundle = configured(proxy.url), tmp_path / "bundle.pem"
    bundle.write_text(network.ca_bundle(settings))
    environment = network.job_environment(settings, bundle)
    assert environment["NO_PROXY"] == "localhost,127.0.0.1"
    said = await output_of(program("curl"), "-sS", "--noproxy", "", secure, env=environment)
    assert (said, len(proxy.requests)) == ("logins: []", 1)
    assert bundle.read_text().count("BEGIN CERTIFICATE") > 1


@pytest.mark.parametrize(
    ("ours", "in_container", "theirs"),
    [
        ("proxy.test:3128", True, "http://proxy.test:3128"),
        ("http://127.0.0.1:3128", False, "http://127.0.0.1:3128"),
        ("http://127.0.0.1:3128", True, None),
        (f"me:{PASSWORD}@proxy.test:3128", False, None),
    ],
)
def test_jobs_get_our_proxy_only_if_it_is_theirs_to_use(monkeypatch, ours, in_container, theirs):
    monkeypatch.setenv("https_proxy", ours)
    environment = network.job_environment(Network(), "/ca.pem", in_container=in_container)
    assert environment.get("HTTPS_PROXY") == environment.get("https_proxy") == theirs


@pytest.mark.parametrize(
    ("typed", "parts"),
    [
        ("proxy.test", (None, None, 1080)),
        (" HTTP://proxy.test:3128/\n", (None, None, 3128)),
        ("CORP\\me:p@ss/w#rd@proxy.test:3128", ("CORP\\me", "p@ss/w#rd", 3128)),
        ("https://me:p%40ss@proxy.test", ("me", "p@ss", 443)),
    ],
)
def test_a_proxy_is_read_as_people_type_it(typed, parts):
    url = parse_proxy(str(parse_proxy(typed)))
    assert (url.host, url.user, url.password, url.port) == ("proxy.test", *parts)


@pytest.mark.parametrize(
    ("proxy_text", "more", "words"),
    [
        ("", "", "network.proxy_file: in "),
        (f"http://me:{PASSWORD}", "", "address is not valid"),
        ("proxy.test:1", 'ca_file = "proxy"', "does not hold certificates in PEM"),
        ("proxy.test:1", f'ca_file = "http://me:{PASSWORD}@proxy.test"', "write the path"),
        ("proxy.test:1", 'no_proxy = ["a b"]', "network.no_proxy.0: write a domain"),
    ],
)
def test_a_wrong_network_is_named_without_its_password(configured, proxy_text, more, words):
    with pytest.raises(SettingsError) as raised:
        configured(proxy_text, more)
    assert words in str(raised.value) and PASSWORD not in str(raised.value)


def test_a_key_beside_the_ca_is_not_given_to_jobs(configured, tmp_path):
    private_ca(tmp_path / "ca.pem")
    assert "PRIVATE" not in network.ca_bundle(configured("proxy.test", 'ca_file = "server.pem"'))


def test_variables_are_passed_as_people_set_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"TZ": "Asia/Tokyo", "LC_ALL": "", "LC_TOKEN": "x", "https_proxy": "me:pw@proxy.test"}
    given |= {"NODE_EXTRA_CA_CERTS": "ca.pem", "SSL_CERT_DIR": "~/certs:/etc/certs"}
    assert passed_variables(given) == {
        "TZ": "Asia/Tokyo",
        "NODE_EXTRA_CA_CERTS": f"{tmp_path}/ca.pem",
        "SSL_CERT_DIR": f"{tmp_path}/certs:/etc/certs",
    }
