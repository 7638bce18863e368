"""The download cache, as any program of a job can talk to it."""

import asyncio
import logging
import random

import pytest
from yarl import URL

from app.backends.downloads import accounts, listener, service, store
from app.backends.downloads.origins import file_at, origins_with
from app.backends.downloads.server import DECLINED
from app.model.downloads import Downloaded
from app.network import Network
from app.simulator.blobs import BlobStore
from tests.downloads.conftest import MB, sha256
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def quick_tidying(monkeypatch):
    monkeypatch.setattr(service, "TIDY_INTERVAL", 0.05)


async def warmed(rig, size=3 * MB, path="/actions-cache/1"):
    url, data = rig.put(size, path)
    assert (await rig.get(url, "first")).body == data
    await eventually(lambda: any(cache.key.endswith(path) for cache in rig.cache.caches()))
    return rig.origin.sign(path), data


async def test_a_second_job_costs_the_origin_one_byte_also_after_a_restart(rig):
    url, data = await warmed(rig)
    assert rig.downloaded("first") == (0, len(data))
    await rig.restart()
    before = rig.origin.sent_bytes
    reply = await rig.get(url, "second")
    assert (reply.status, reply.body, rig.origin.sent_bytes - before) == (200, data, 1)
    assert reply.headers["ETag"] == rig.origin.blobs["/actions-cache/1"].etag
    assert rig.downloaded("second") == (len(data), 0)
    assert rig.cache.report().served == Downloaded(len(data), 0)


async def test_a_job_from_before_a_restart_is_served_and_its_figures_are_unknown(rig):
    url, data = await warmed(rig)
    await rig.restart()
    assert (await rig.get(url, "first")).body == data
    assert rig.instances()["first"].activity is None


async def test_each_job_of_a_persistent_runner_has_figures_of_its_own(rig):
    url, data = await warmed(rig)
    rig.instances(jobs=1)
    assert rig.instances(jobs=2)["first"].activity is None
    await rig.get(url, "first")
    assert rig.instances(jobs=2)["first"].activity.downloads == Downloaded(len(data), 0)
    assert rig.cache.report().served == Downloaded(len(data), len(data))


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("fault", ["unsigned", "forged", "expired", "revoked", "deleted"])
async def test_a_job_gets_nothing_that_the_origin_would_refuse_it(rig, fault, method):
    url, _ = await warmed(rig)
    assert (await rig.get(url, method=method)).status == 200
    match fault:
        case "unsigned":
            url = url.partition("?")[0]
        case "forged":
            url = url[:-4] + "0000"
        case "expired":
            url = rig.origin.sign("/actions-cache/1", lifetime=-5)
        case "revoked":
            rig.origin.revoke(url)
        case "deleted":
            rig.origin.delete("/actions-cache/1")
    for headers in ({}, {"Range": "bytes=100-200"}):
        assert (await rig.get(url, method=method, **headers)).status == DECLINED


async def test_a_file_that_changes_is_never_served_stale_and_replaces_its_entry(rig):
    url, _ = await warmed(rig)
    (old,) = rig.cache.caches()
    _, data = rig.put(3 * MB, seed=1)
    assert (await rig.get(url)).body == data
    await eventually(lambda: [cache.name != old.name for cache in rig.cache.caches()] == [True])
    assert (await rig.get(url, If_Match='"earlier"')).status == DECLINED


async def test_a_file_that_changes_in_mid_download_is_not_mixed(rig):
    url, old = rig.put(4 * MB)
    assert (await rig.get(url, Range=f"bytes=0-{MB - 1}")).body == old[:MB]
    _, new = rig.put(4 * MB, seed=1)
    assert (await rig.get(url, "b")).body == new


async def test_any_ranges_in_any_order_give_the_right_bytes_and_fetch_each_block_once(rig):
    url, data = rig.put(9 * MB + 17)
    chance = random.Random(0)

    async def one_range():
        start, last = sorted(chance.randrange(len(data) + 50) for _ in "ab")
        header = chance.choice(["Range", "x-ms-range"])
        reply = await rig.get(url, **{header: f"bytes={start}-{last}"})
        assert (reply.status, reply.body) == (206, data[start : last + 1])
        stop = min(last, len(data) - 1)
        assert reply.headers["Content-Range"] == f"bytes {start}-{stop}/{len(data)}"

    await asyncio.gather(*(one_range() for _ in range(30)))
    assert (await rig.get(url, Range="bytes=0-")).body == data
    assert rig.origin.sent_bytes < len(data) * 1.35  # A range that ends cancels its last block.
    assert (await rig.kept(1))[0].size == len(data)


@pytest.mark.parametrize(
    "asked", ["bytes=-5", "bytes=0-1,5-6", "bytes=9-2", "bytes=99999999-", "x"]
)
async def test_an_unusual_range_is_left_to_the_origin(rig, asked):
    url, _ = await warmed(rig)
    assert (await rig.get(url, Range=asked)).status == DECLINED


async def test_eight_jobs_share_one_download_and_get_bytes_as_they_arrive(rig):
    _, data = rig.put(5 * MB)
    rig.origin.pause_after(5 * MB)
    rig.origin.bits_per_second = 200e6
    sent = [await rig.send(rig.origin.sign("/actions-cache/1"), f"job{n}") for n in range(8)]
    for reader, _ in sent:
        await reader.readuntil(b"\r\n\r\n")
    for reader, _ in sent:
        assert await reader.readexactly(4 * MB) == data[: 4 * MB]
    assert not rig.cache.caches()
    rig.origin.resume()
    assert [await reader.read() for reader, _ in sent] == [data[4 * MB :]] * 8
    assert rig.origin.sent_bytes == len(data) + 8
    assert rig.cache.report().served == Downloaded(7 * len(data), len(data))
    for _, writer in sent:
        writer.close()


async def test_another_job_takes_over_under_its_own_url_when_the_first_goes(rig):
    url, data = rig.put(6 * MB)
    rig.origin.bits_per_second = 80e6
    reader, writer = await rig.send(url, "first")
    await reader.readexactly(MB)
    second = asyncio.create_task(rig.get(rig.origin.sign("/actions-cache/1"), "second"))
    rig.origin.revoke(url)
    writer.transport.abort()
    assert (await second).body == data


async def test_a_download_that_breaks_off_leaves_nothing(rig, monkeypatch):
    monkeypatch.setattr(store, "DRAFT_LIFETIME", 0)
    url, data = rig.put(3 * MB)
    rig.origin.cut_after(MB + 5)
    reply = await rig.get(url)
    assert data.startswith(reply.body)
    assert len(reply.body) < len(data)
    await eventually(lambda: not list(rig.folder.glob("cache/drafts/*")))
    assert not rig.cache.caches()


async def test_a_kept_file_that_was_cut_short_or_deleted_is_fetched_again(rig):
    url, data = await warmed(rig)
    (rig.folder / "cache" / rig.cache.caches()[0].name).write_bytes(b"short")
    assert (await rig.get(url)).body == data


@pytest.mark.parametrize("etags", ["weak", "none"])
async def test_a_file_whose_bytes_the_origin_does_not_name_is_not_cached(rig, etags):
    rig.origin.etags = etags
    assert (await rig.get(rig.put(MB)[0])).status == DECLINED


async def test_an_origin_without_ranges_or_head_is_still_cached(rig):
    rig.origin.ignores_ranges = rig.origin.refuses_head = True
    url, data = await warmed(rig)
    assert (await rig.get(url)).body == data
    assert rig.downloaded("a") == (len(data), 0)


async def test_only_listed_hosts_are_asked_and_no_redirect_is_followed(rig):
    async with BlobStore() as other:
        other.put("/file", b"x", public=True)
        rig.origin.redirect("/file", f"{other.url}/file")
        hidden = f"http://{rig.origin.host}@{other.host}/file"
        for url in (f"{other.url}/file", f"{rig.origin.url}/file", hidden, "/api/v1/status", "*"):
            assert (await rig.get(url)).status in (DECLINED, 400)
        assert not other.log


async def test_a_job_can_write_nothing_and_its_credentials_are_not_passed_on(rig):
    url, data = await warmed(rig)
    rig.origin.log.clear()
    for method in ("PUT", "POST", "DELETE", "CONNECT"):
        await rig.get(url, method=method)
    assert not rig.origin.log
    assert (await rig.get(url, Authorization="secret", Cookie="secret")).body == data
    assert "secret" not in str([dict(each.headers) for each in rig.origin.log])
    assert all("Stablehand-Token" not in each.headers for each in rig.origin.log)


async def test_a_signature_is_neither_logged_nor_stored(rig, caplog):
    caplog.set_level(logging.DEBUG)
    url, _ = rig.put(MB)
    await rig.get(url), await rig.get(f"{url} broken"), await rig.kept(1)
    rig.configure(network=Network(proxy="http://127.0.0.1:1", no_proxy=()))
    assert (await rig.get(url)).status == DECLINED
    stored = b"".join(path.read_bytes() for path in rig.folder.rglob("*") if path.is_file())
    said = caplog.text + stored.decode("latin1") + repr([rig.cache.caches(), rig.cache.problems()])
    assert URL(url).query["sig"] not in said


async def test_only_a_present_runners_token_is_accepted(rig):
    url, _ = await warmed(rig)
    assert (await rig.get(url, token="first:0000")).status == DECLINED
    rig.instances()
    ticket = rig.runners.pop("first")
    rig.instances()
    rig.runners["first"] = ticket
    assert (await rig.get(url, "first")).status == DECLINED


async def test_one_runners_connections_are_limited_and_others_are_still_served(rig, monkeypatch):
    monkeypatch.setattr(accounts, "MOST_CONNECTIONS", 3)
    monkeypatch.setattr(listener, "MOST_STRANGERS", 5)
    url, data = await warmed(rig, 8 * MB)
    held = [await rig.send(url, "greedy") for _ in range(3)]
    for reader, _ in held:
        await reader.readline()
    strangers = [await rig.connect() for _ in range(20)]
    assert await strangers[0][0].read() == b""
    assert (await rig.get(url, "greedy")).status == DECLINED
    assert (await rig.get(url, "other")).body == data
    assert (await held[0][0].read()).endswith(data)
    for _, writer in held + strangers:
        writer.close()


async def test_one_runners_bytes_are_limited(rig, monkeypatch):
    monkeypatch.setattr(accounts, "MOST_SERVED", 4 * MB)
    url, _ = await warmed(rig)
    assert [(await rig.get(url)).status for _ in range(3)] == [200, 200, DECLINED]


async def test_the_least_recently_used_file_makes_room_and_one_job_cannot_churn_it(rig):
    rig.configure(host={"cache_budget": "5MiB"})
    urls = [rig.put(2 * MB, f"/actions-cache/{n}")[0] for n in range(3)]
    for count, url in enumerate(urls[:2], 1):
        await rig.get(url), await rig.kept(count)
    assert (await rig.get(urls[2])).status == DECLINED
    assert rig.downloaded("a") == (0, 6 * MB)
    assert (await rig.get(urls[2], "b")).status == 200
    await eventually(lambda: [cache.key[-1] for cache in rig.cache.caches()] == ["1", "2"])
    assert (await rig.get(rig.put(6 * MB, "/large")[0], "c")).status == DECLINED
    assert len(rig.cache.caches()) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"host": {"min_free_disk": "900TB"}},
        {"host": {"cache_budget": 0}},
        {"downloads": {"enabled": False}},
    ],
)
async def test_the_cache_gives_its_disk_back(rig, change):
    url, _ = await warmed(rig)
    rig.configure(**change)
    await eventually(lambda: not list(rig.folder.glob("cache/files/*")))
    assert (await rig.get(url)).status == DECLINED


async def test_a_cache_that_cannot_start_is_a_problem_until_it_can(rig, monkeypatch):
    monkeypatch.setattr("app.backends.downloads.RETRY_INTERVAL", 0)
    await rig.cache.purge()
    (rig.folder / "cache").write_text("in the way")
    assert not await rig.cache.open()
    assert [problem.topic for problem in rig.cache.problems()] == ["downloads"]
    (rig.folder / "cache").unlink()
    assert await rig.cache.open()
    assert not rig.cache.problems()
    await warmed(rig)


CACHE = "https://productionresultssa7.blob.core.windows.net"


@pytest.mark.parametrize(
    ("url", "is_cached"),
    [
        (f"{CACHE}/actions-cache/1?sig=x", True),
        (f"{CACHE}/actions-results/1", False),
        (f"{CACHE}/actions-cache/../actions-results/1", False),
        (f"{CACHE}/actions-cache/%2e%2e/actions-results/1", False),
        (f"{CACHE}.example.com/actions-cache/1", False),
        (f"{CACHE}:8443/actions-cache/1", False),
        ("https://other.blob.core.windows.net/actions-cache/1", False),
        ("https://nodejs.org/dist/v20.0.0/node.tar.gz", True),
        ("http://nodejs.org/dist/v20.0.0/node.tar.gz", False),
        ("https://files.example/a", True),
        ("http://files.example/a", False),
        ("https://filesXexample/a", False),
        ("https://eu.store.example/a", True),
        ("https://store.example/a", False),
        ("http://localhost:9000/a", True),
        ("http://localhost:9001/a", False),
    ],
)
def test_which_addresses_are_cached(url, is_cached):
    origins = origins_with(["files.example", "*.store.example", "localhost:9000"])
    assert bool(file_at(URL(url, encoded=True), origins)) == is_cached


def test_a_query_names_another_file_unless_it_is_a_signature():
    def at(query):
        return file_at(URL(f"https://files.example/get?{query}"), origins_with(["files.example"]))

    assert at("id=1&X-Amz-Signature=a") == at("id=1&sig=b&se=c") != at("id=2&sig=b&se=c")


async def test_a_kept_file_is_not_read_from_a_second_draft_of_it(rig):
    url, data = await warmed(rig)
    # A request that waited for room while the file was being kept begins such a draft.
    service, name = rig.cache._service, rig.cache.caches()[0].name
    drafting = asyncio.run_coroutine_threadsafe(service.store.draft(name, len(data)), service._loop)
    (await asyncio.wrap_future(drafting)).path.write_bytes(bytes(len(data)))
    assert sha256((await rig.get(url, "b")).body) == sha256(data)


async def test_a_draft_that_is_dropped_as_it_is_finished_does_not_stop_the_cache(rig, monkeypatch):
    monkeypatch.setattr(service, "TIDY_INTERVAL", 0)
    monkeypatch.setattr(store, "DRAFT_LIFETIME", 0)
    await rig.restart()
    url, data = rig.put(1000)
    for runner in "abc":
        assert (await rig.get(url, runner)).body == data
    await rig.cache.aclose()
    assert not rig.cache.problems()
