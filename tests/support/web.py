"""A signed-in visitor without JavaScript, and a daemon that the tests of one module share."""

import re
from html.parser import HTMLParser

import pytest
import pytest_asyncio

from tests.support.stable import Stable
from tests.support.waiting import eventually

PAGES = ["/", "/queue", "/runners", "/caches", "/decisions", "/github", "/settings"]


def sharing(group):
    """The `pytestmark` of a module that uses `shared`."""
    return [pytest.mark.asyncio(loop_scope="module"), pytest.mark.xdist_group(group)]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    """In a dry run, so that queued jobs stay queued."""
    async with Stable(tmp_path_factory.mktemp("shared")) as stable:
        await stable.start(autoscale="dry-run")

        async def has_read_everything():
            status = await stable.get("/api/v1/status")
            return status["complete"] and status["hosts"][0]["heartbeat_at"]

        await eventually(has_read_everything)
        yield stable


def read_token(stable):
    return (stable.state_dir / "read-token").read_text().strip()


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self._texts = []
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, *names):
        return [given[name] for _, given in self.tags for name in names if name in given]


class Visitor:
    def __init__(self, stable, cookie):
        self.stable = stable
        self.cookie = cookie

    @classmethod
    async def sign_in(cls, stable, token=None):
        reply = await sign_in(stable, token or stable.token)
        return cls(stable, *reply.cookies.values())

    async def request(self, method, path, headers=None, **options):
        headers = {"Cookie": f"{self.cookie.key}={self.cookie.value}", **(headers or {})}
        return await self.stable.request(
            method, path, token="", headers=headers, allow_redirects=False, **options
        )

    async def read(self, path):
        reply = await self.request("GET", path)
        assert reply.status == 200, await reply.text()
        return Document(await reply.text())

    async def csrf(self):
        html = await (await self.request("GET", "/decisions")).text()
        return re.search(r'name="csrf" value="(\w+)"', html)[1]

    async def submit(self, path, **fields):
        """Post a form, and return the page that follows."""
        reply = await self.request("POST", path, data={"csrf": await self.csrf(), **fields})
        if reply.status == 303:
            return await self.read(reply.headers["Location"])
        return Document(await reply.text())


async def sign_in(stable, token, headers=None, **fields):
    data = {"token": token, **fields}
    return await stable.request(
        "POST", "/sign-in", token="", data=data, headers=headers, allow_redirects=False
    )
