# ruff: noqa: F811
import re

import pytest

from app.web import server
from tests.support.web import (  # noqa: F401
    PAGES,
    Document,
    Visitor,
    read_token,
    shared,
    sharing,
    sign_in,
)

pytestmark = sharing("access")

OPEN = {"/healthz", "/sign-in", "/sign-out"}


def closed_routes():
    """Every route, with each parameter filled by a value that its pattern allows."""

    def fill(match):
        pattern = match[1] or ""
        return pattern.split("|")[0] if re.fullmatch(r"[a-z|]+", pattern) else "1"

    return [
        (route.method, re.sub(r"\{\w+(?::((?:[^{}]|\{.*?\})+))?\}", fill, route.path))
        for module in server.MODULES
        for route in module.routes
        if route.path not in OPEN
    ]


@pytest.mark.parametrize("token", ["", "wrong", "é"])
async def test_every_route_refuses_a_caller_without_a_token(shared, token):
    for method, path in [*closed_routes(), ("GET", "/no/such/page")]:
        reply = await shared.request(method, path, token=token, allow_redirects=False)
        assert reply.status == 401, (method, path)
        assert "acme" not in await reply.text()


async def test_health_and_the_sign_in_page_need_no_token(shared):
    for path in ("/healthz", "/sign-in", "/static/style.css"):
        assert (await shared.request("GET", path, token="")).status == 200


async def test_the_read_token_sees_pages_and_metrics_and_changes_nothing(shared):
    token = read_token(shared)
    reader = await Visitor.sign_in(shared, token)
    csrf = {"X-CSRF-Token": await reader.csrf()}
    for path in [*PAGES, "/metrics", "/api/v1/status"]:
        assert (await shared.request("GET", path, token=token)).status == 200
    for method, path in closed_routes():
        if method != "GET":
            assert (await shared.request(method, path, token=token)).status == 403, path
            assert (await reader.request(method, path, csrf)).status == 403, path
    for path in PAGES:
        posts = [a["action"] for _, a in (await reader.read(path)).tags if a.get("method")]
        assert posts == ["/sign-out"]


async def test_a_link_signs_one_browser_in(shared):
    link = await shared.call("POST", "/api/v1/sign-in-links", {"next": "/queue"})
    first, second = [
        await shared.request("GET", link["path"], token="", allow_redirects=False) for _ in range(2)
    ]
    assert (first.status, first.headers["Location"]) == (303, "/queue")
    [cookie] = first.cookies.values()
    assert (cookie["httponly"], cookie["samesite"], cookie["secure"]) == (True, "Lax", "")
    assert shared.token not in cookie.value
    assert "Queue" in (await Visitor(shared, cookie).read("/queue")).text
    assert (second.status, list(second.cookies)) == (401, [])


async def test_a_wrong_token_is_not_echoed_and_gives_no_session(shared):
    reply = await sign_in(shared, "almost-the-token")
    assert (reply.status, list(reply.cookies)) == (401, [])
    assert "almost-the-token" not in await reply.text()


async def test_signing_in_leads_back_to_the_page_that_was_asked_for(shared):
    refused = await shared.request("GET", "/queue?repo=acme/web", token="")
    [next] = Document(await refused.text()).values("value")
    reply = await sign_in(shared, f" {shared.token}\n", next=next)
    assert reply.headers["Location"] == "/queue?repo=acme/web"


@pytest.mark.parametrize(
    "next", ["//example.com", "/\\example.com", "https://example.com", "/\t/example.com", "/a\r\nb"]
)
async def test_signing_in_never_leads_to_another_site(shared, next):
    assert (await sign_in(shared, shared.token, next=next)).headers["Location"] == "/"
    assert (
        await shared.request("POST", "/api/v1/sign-in-links", json={"next": next})
    ).status == 400


async def test_a_session_changes_nothing_without_its_own_csrf_token(shared):
    visitor, other = await Visitor.sign_in(shared), await Visitor.sign_in(shared)
    for csrf in ({}, {"csrf": "é"}, {"csrf": await other.csrf()}):
        form = {"key": "poll.interval", "value": "9s", **csrf}
        for path in ("/settings", "/sign-out", "/api/v1/hosts/local/drain"):
            assert (await visitor.request("POST", path, data=form)).status == 403
    assert (await shared.get("/api/v1/settings/poll.interval"))["source"] == "file"


async def test_signing_in_again_ends_the_old_session_and_spares_open_forms(shared):
    old = await Visitor.sign_in(shared)
    open_form = {"csrf": await old.csrf()}
    again = await old.request("POST", "/sign-in", data={"token": shared.token})
    new = Visitor(shared, *again.cookies.values())
    assert (await old.request("GET", "/")).status == 401
    assert (await new.request("POST", "/sign-out", data=open_form)).status == 303


async def test_signing_out_ends_that_session_alone(shared):
    visitor, other = await Visitor.sign_in(shared), await Visitor.sign_in(shared)
    reply = await visitor.request("POST", "/sign-out", data={"csrf": await visitor.csrf()})
    assert reply.cookies[visitor.cookie.key]["max-age"] == "0"
    assert (await visitor.request("GET", "/decisions")).status == 401
    assert (await other.request("GET", "/decisions")).status == 200


async def test_a_proxy_with_its_own_password_and_https_works(shared):
    proxied = {"X-Forwarded-Proto": "https", "Authorization": "Basic dXNlcjpwYXNz"}
    [cookie] = (await sign_in(shared, shared.token, proxied)).cookies.values()
    assert cookie["secure"]
    assert (await Visitor(shared, cookie).request("GET", "/", proxied)).status == 200


async def test_pages_keep_to_a_strict_content_policy(shared):
    for path in [*PAGES, "/sign-in", "/no/such/page"]:
        reply = await shared.request("GET", path)
        policy, page = reply.headers["Content-Security-Policy"], Document(await reply.text())
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["Cache-Control"] == "no-store"
        assert not page.values("style")
        assert all("src" in given for tag, given in page.tags if tag in ("script", "style"))


async def test_the_webhook_takes_a_body_that_is_too_large_elsewhere(shared):
    large = {"token": "x" * 100_000}
    assert (await shared.request("POST", "/sign-in", token="", data=large)).status == 413
    assert (await shared.request("PUT", "/api/v1/settings/autoscale", json=large)).status == 413
    job = shared.sim.queue(shared.repo, ["build"], name="x" * 100_000)
    await shared.sim.webhooks.drain()
    assert (await shared.get(f"/api/v1/jobs/{job.id}"))["name"].startswith("xxx")


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/x-www-form-urlencoded", b"token=\xff\xfe"),
        ("application/x-www-form-urlencoded; charset=nonsense", b"token=a"),
        ("multipart/form-data", b"no boundary"),
        ("multipart/form-data; boundary=b", b"--b\r\n\r\nno name\r\n--b--\r\n"),
        ("multipart/form-data; boundary=b", b"--b\r\nbroken header\r\n\r\nx\r\n--b--\r\n"),
        ("application/json", b"{}"),
    ],
)
async def test_a_broken_form_is_the_senders_error(shared, kind, body):
    reply = await shared.request("POST", "/sign-in", data=body, headers={"Content-Type": kind})
    assert reply.status in (400, 401)
