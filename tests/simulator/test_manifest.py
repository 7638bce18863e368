import json
import re
from pathlib import Path

import pytest
from yarl import URL

from tests.support.openapi import conforming

MANIFEST = json.loads((Path(__file__).parents[2] / "app-manifest.json").read_text())


@pytest.fixture
def submit(sim, http):
    def submit(**changes):
        sim.webhooks.hold = True
        manifest = {key: value for key, value in (MANIFEST | changes).items() if value is not None}
        url = f"{sim.web_url}/organizations/acme/settings/apps/new?state=abc"
        return http.post(url, data={"manifest": json.dumps(manifest)})

    return submit


@pytest.fixture
def create(sim, http, submit):
    async def create(**changes):
        action = re.search('action="(.+?)"', await (await submit(**changes)).text())[1]
        reply = await http.post(sim.web_url + action, data={"name": "CI"}, allow_redirects=False)
        query = URL(reply.headers["Location"]).query
        assert query["state"] == "abc"
        return f"{sim.api_url}/app-manifests/{query['code']}/conversions"

    return create


async def test_a_manifest_becomes_an_app_that_can_be_installed(sim, http, api, create):
    conversion = await create()
    with conforming(sim, replies=True):
        app = await (await http.post(conversion)).json()
    assert (await http.post(conversion)).status == 404
    assert app["webhook_secret"] and app["pem"].startswith("-----BEGIN RSA PRIVATE KEY")

    page = f"{app['html_url']}/installations/new"
    assert "<button>Install" in await (await http.get(page)).text()
    landing = URL((await http.post(page, allow_redirects=False)).headers["Location"])
    assert str(landing.with_query(None)) == MANIFEST["setup_url"]
    installed = await api(f"/app/installations/{landing.query['installation_id']}")
    assert installed.body["permissions"] == MANIFEST["default_permissions"]


async def test_an_app_may_have_no_webhook(http, api, create):
    conversion = await create(hook_attributes=None, default_events=None)
    assert (await (await http.post(conversion)).json())["webhook_secret"] is None
    assert (await api("/app/hook/config")).status == 404


async def test_the_flow_must_fit_in_an_hour(http, create, advance):
    conversion = await create()
    advance(3600)
    assert (await http.post(conversion)).status == 404


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"url": None}, "supplied"),
        ({"name": "x" * 35}, "34 characters"),
        ({"secret": "x"}, "not a permitted key"),
        ({"hook_attributes": None}, "Hook url cannot be blank"),
        ({"hook_attributes": {"active": False}}, "supplied"),
        ({"hook_attributes": {"url": "http://localhost:8470/webhook"}}, "public Internet"),
        ({"default_events": ["installation"]}, "Default events unsupported"),
        ({"default_permissions": {}}, "not supported by permissions"),
    ],
)
async def test_a_manifest_that_github_refuses_is_refused(submit, changes, complaint):
    reply = await submit(**changes)
    assert reply.status == 422
    assert complaint in await reply.text()
