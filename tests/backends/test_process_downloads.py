"""How a process host's runners reach the download cache. tests/downloads has the cache itself."""

import shlex

import pytest

from app.model.instance import Phase
from app.simulator.blobs import BlobStore
from tests.backends.processes import PERSISTENT, PUPPET, archive_of, instance, reaches
from tests.support.folders import matches
from tests.support.needs import program
from tests.support.waiting import eventually

NODE = "externals/node20/bin/node"
GET = "http.get(process.argv[1], (reply) => reply.pipe(process.stdout)) && ''"


def with_node(rig, origin, **downloads):
    rig.configure(downloads={"hosts": [origin.host], **downloads})
    node = f'#!/bin/sh\nexec {program("node")} "$@"\n'
    rig.release = rig.publish("2.336.0", archive_of(PUPPET | {NODE: node}))


@pytest.fixture
async def origin():
    async with BlobStore() as store:
        store.put("/file", b"content")
        yield store


async def download(rig, name, origin):
    return await rig.ask(name, shlex.join([NODE, "-e", GET, origin.sign("/file")]))


async def working(rig, backend, name, **fields):
    await backend.start(rig.spec(name, **fields))
    await rig.listen(name)
    await rig.take_job(name)
    await reaches(backend, name, Phase.WORKING)


async def cached_bytes(backend, name):
    return (await instance(backend, name)).activity.downloads.cached_bytes


@pytest.mark.parametrize("fields", [{}, PERSISTENT], ids=["one job", "persistent"])
async def test_a_runners_node_is_served_also_after_a_restart(any_rig, origin, fields):
    with_node(any_rig, origin)
    async with any_rig.prepared() as backend:
        await working(any_rig, backend, "a", **fields)
        assert [await download(any_rig, "a", origin) for _ in range(2)] == ["content"] * 2
        assert await cached_bytes(backend, "a") == len("content")
        await eventually(backend.caches)
    assert await download(any_rig, "a", origin) == "content"
    async with any_rig.backend() as backend:
        await backend.instances(), await backend.report()
        assert await download(any_rig, "a", origin) == "content"
        report = (await backend.report()).downloads
        assert (report.served.hit_rate, report.files) == (1, 1)
        await backend.clear_caches([cache.name for cache in await backend.caches()])
        assert not matches(any_rig.home, "downloads/files/*")


async def test_a_job_can_neither_read_the_cache_nor_change_what_others_get(root_daemon, origin):
    rig, folder = root_daemon, root_daemon.home / "downloads"
    with_node(rig, origin)
    async with rig.prepared() as backend:
        await working(rig, backend, "a")
        await download(rig, "a", origin)
        (cache,) = await eventually(backend.caches)
        readable = f"find {folder} -type f -readable 2>/dev/null; cat {folder / cache.name}"
        assert await rig.ask("a", readable) == f"cat: {folder / cache.name}: Permission denied"
        writable = f"find {folder} externals/ -writable ! -type s 2>/dev/null"
        assert await rig.ask("a", writable) == ""
        assert await rig.ask("a", 'ls -d "$ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE"') == str(
            folder / "public/actions"
        )


async def test_a_persistent_runner_that_updated_itself_is_served_again(process, origin):
    with_node(process, origin)
    async with process.prepared() as backend:
        await working(process, backend, "a", **PERSISTENT)
        await process.ask("a", f"mv {NODE}.real {NODE}; rm -r externals/stablehand")
        await process.exit("a", 0)
        await reaches(backend, "a", Phase.EXITED)
        await working(process, backend, "a", jit_config=None)
        await download(process, "a", origin), await download(process, "a", origin)
        assert await cached_bytes(backend, "a") == len("content")


async def test_switched_off_the_runner_is_as_github_made_it(process, origin):
    with_node(process, origin)
    async with process.prepared():
        pass
    with_node(process, origin, enabled=False)
    async with process.prepared() as backend:
        await working(process, backend, "a")
        assert (
            await process.ask("a", "ls externals/node20/bin; env | grep -c DOWNLOADS=") == "node\n0"
        )
        assert (await backend.report()).downloads is None
        assert await backend.try_downloads() is None


async def test_the_doctors_trial_tells_whether_node_reaches_the_cache(process, origin):
    with_node(process, origin)
    async with process.prepared() as backend:
        assert (await backend.try_downloads()).level == "ok"
        assert (await backend.report()).downloads.served.hit_rate is None
        assert not await backend.caches()
        (preload,) = matches(process.home, "packages/*/externals/stablehand/preload.js")
        preload.write_text("")
        problem = await backend.try_downloads()
        assert (problem.level, problem.detail) == ("warning", "Node did not reach the cache.")
