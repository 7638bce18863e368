import asyncio
import random
import time

import aiohttp
import pytest

from tests.support.waiting import eventually

PATH = "/actions-cache/1"
CONTENT = random.Random(0).randbytes(1_000_000)


@pytest.fixture
def store(sim):
    sim.blobs.put(PATH, CONTENT)
    return sim.blobs


@pytest.fixture
def fetch(http):
    async def fetch(url, headers=None, method="GET"):
        async with http.request(method, url, headers=headers, allow_redirects=False) as reply:
            reply.body = await reply.read()
            return reply

    return fetch


async def test_a_signature_opens_one_blob_until_it_expires_or_is_revoked(store, fetch, advance):
    store.put("/actions-cache/2", b"other")
    first, second = store.sign(PATH), store.sign(PATH)
    assert (await fetch(first)).body == CONTENT
    store.revoke(first)
    longer = second.replace("se=2027", "se=2028")
    for refused in (first, store.url + PATH, second.replace(PATH, "/actions-cache/2"), longer):
        assert (await fetch(refused)).status == 403
    assert (await fetch(second)).status == 200
    advance(600)
    assert (await fetch(second)).status == 403


async def test_a_public_file_needs_no_signature(store, fetch, tmp_path):
    (tmp_path / "tool").write_bytes(CONTENT)
    store.put("/dist/tool.tgz", tmp_path / "tool", public=True)
    assert (await fetch(f"{store.url}/dist/tool.tgz")).body == CONTENT


@pytest.mark.parametrize("header", ["Range", "x-ms-range"])
async def test_ranges_are_served_and_counted(store, fetch, header):
    url = store.sign(PATH)
    assert (await fetch(url, method="HEAD")).content_length == len(CONTENT)
    reply = await fetch(url, {header: "bytes=999990-2000000"})
    assert (reply.status, reply.body) == (206, CONTENT[-10:])
    assert reply.headers["Content-Range"] == "bytes 999990-999999/1000000"
    assert (await fetch(url, {header: "bytes=0-0"})).body == CONTENT[:1]
    assert (await fetch(url, {header: "bytes=1000000-"})).status == 416
    assert store.sent_bytes == 11


async def test_a_replaced_blob_no_longer_matches_its_etag(store, fetch):
    url = store.sign(PATH)
    condition = {"If-Match": (await fetch(url)).headers["ETag"]}
    assert (await fetch(url, condition)).status == 200
    store.put(PATH, b"new")
    assert (await fetch(url, condition)).status == 412
    store.delete(PATH)
    assert (await fetch(url)).status == 404


async def test_it_can_act_like_a_lesser_store(store, fetch):
    store.refuses_head, store.ignores_ranges, store.etags = True, True, "weak"
    assert (await fetch(store.sign(PATH), method="HEAD")).status == 403
    reply = await fetch(store.sign(PATH), {"Range": "bytes=0-0"})
    assert (reply.status, reply.body, reply.headers["ETag"][:2]) == (200, CONTENT, "W/")


async def test_one_reply_is_cut(store, fetch):
    store.cut_after(300_000)
    with pytest.raises(aiohttp.ClientPayloadError):
        await fetch(store.sign(PATH))
    assert store.sent_bytes == 300_000
    assert (await fetch(store.sign(PATH))).body == CONTENT


async def test_a_reply_waits_while_the_store_is_paused(store, fetch):
    store.pause_after(300_000)
    fetching = asyncio.create_task(fetch(store.sign(PATH)))
    await eventually(lambda: store.paused)
    assert (store.sent_bytes, fetching.done()) == (300_000, False)
    store.resume()
    assert (await fetching).body == CONTENT


async def test_replies_share_one_link(store, fetch):
    store.bits_per_second = 100e6
    began = time.monotonic()
    await asyncio.gather(*(fetch(store.sign(PATH)) for _ in range(4)))
    assert time.monotonic() - began > 0.29
