"""What people are shown of the download cache, while real Node actions use it."""

import asyncio
import re
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.backends.downloads import DownloadCache
from app.model.cache import Fetched, KeptCache
from app.model.downloads import Downloaded, DownloadsReport
from app.simulator import ActionStep, tar_of
from app.status.figures import downloads_text, share_text
from tests.ssh.conftest import machine  # noqa: F401
from tests.status.test_alerts import hook  # noqa: F401
from tests.support.cli import Cli
from tests.support.needs import program
from tests.support.waiting import eventually
from tests.support.web import Document, Visitor, read_token

ARCHIVE = tar_of({"file": bytes(3_000_000)})
COLD = {"cached_bytes": 0, "fetched_bytes": len(ARCHIVE)}
WARM = {"cached_bytes": len(ARCHIVE), "fetched_bytes": 0}
PERSISTENT = {"build": {"lifecycle": "persistent", "min": 1, "max": 1, "repos": ["acme/web"]}}


@pytest.fixture
def restore(hurried):
    """Run a job that restores `ARCHIVE`, and return the job."""
    program("node")
    sim = hurried.sim
    hurried.configure(downloads={"hosts": [sim.blobs.host]})
    sim.caches.save(hurried.repo, "deps", ARCHIVE)
    step = ActionStep(sim.actions.publish("actions/cache"), {"key": "deps"})

    async def restore(*earlier_steps):
        job = sim.queue(hurried.repo, ["build"], uses=[*earlier_steps, step])
        await eventually(lambda: job.conclusion, 60)
        assert job.conclusion == "success", job.outputs
        return job

    return restore


async def restore_once_the_host_has_seen_it(hurried, restore, count):
    """A real worker takes seconds to start, but a stand-in can download before its host looks."""
    seen = hurried.folder / "seen"
    code = f"setInterval(() => require('fs').existsSync('{seen}') && process.exit(), 20)"
    wait = ActionStep(hurried.sim.actions.publish("acme/wait", {"index.js": code.encode()}))

    async def release():
        scaler = hurried.services.scaler
        await eventually(lambda: any(r.jobs_seen == count for r in scaler.snapshot.runners), 60)
        seen.touch()

    return (await asyncio.gather(restore(wait), release()))[0]


async def cli(hurried, *arguments):
    return await asyncio.to_thread(Cli(hurried.config_path), *arguments)


async def until_downloads(hurried, job, expected):
    async def is_shown():
        return (await hurried.get(f"/api/v1/jobs/{job.id}"))["downloads"] == expected

    await eventually(is_shown)


async def until_host_has(hurried, **figures):
    async def is_reported():
        [host] = (await hurried.get("/api/v1/hosts"))["hosts"]
        return figures.items() <= (host["downloads"] or {}).items()

    await eventually(is_reported)


async def download_metrics(hurried):
    families = text_string_to_metric_families(await hurried.get("/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return {
        (
            sample.name.removeprefix("stablehand_host_download_"),
            *sample.labels.values(),
        ): sample.value
        for sample in samples
        if "download" in sample.name
    }


def text_of(html):
    return Document(html.replace("><", "> <")).text


@pytest.mark.parametrize("place", ["ephemeral", "persistent", "ssh"])
async def test_each_short_job_keeps_its_own_figures_through_a_restart(
    hurried, restore, request, place
):
    if place == "ssh":
        hurried.configure(hosts={"local": None, "mini": request.getfixturevalue("machine").host()})
    async with hurried.running(pools=PERSISTENT if place == "persistent" else {}) as sim:
        cold = await restore()
        await until_downloads(hurried, cold, COLD)
        if place == "persistent":
            warm = await restore_once_the_host_has_seen_it(hurried, restore, count=2)
        else:
            warm = await restore()
        await until_downloads(hurried, warm, WARM)
        plain = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: plain.conclusion, 60)
        assert "/actions-cache/" in (await cli(hurried, "caches")).out
    async with hurried.running():
        for job, expected, sentence in [
            (cold, COLD, "All 3MB came from the network."),
            (warm, WARM, "All 3MB came from the host's disk."),
        ]:
            assert (await hurried.get(f"/api/v1/jobs/{job.id}"))["downloads"] == expected
            assert sentence in text_of(await hurried.get(f"/jobs/{job.id}"))
            assert sentence in (await cli(hurried, "why", job.id)).out
        assert (await hurried.get(f"/api/v1/jobs/{plain.id}"))["downloads"] is None
        assert "Downloads" not in (await cli(hurried, "why", plain.id)).out


async def test_a_hosts_hit_rate_and_files_are_shown_and_cleared(hurried, restore):
    async def listed(query=""):
        reply = await hurried.get(f"/api/v1/caches{query}")
        return [each["holds"] for each in (*reply["caches"], *reply["downloads"])]

    async def cleared(*options):
        return (await cli(hurried, "caches", "clear", *options)).out

    async with hurried.running(hosts={"local": {"home": "repo"}}) as sim:
        for _ in range(2):
            await restore()
        await until_host_has(hurried, hit_rate=0.5, files=2)
        await hurried.until_clean()
        assert await listed() == ["home", "download", "action"]
        source = f"{sim.blobs.host}/actions-cache/{hurried.repo.id}-1"
        lines = [line.split() for line in (await cli(hurried, "caches")).out.splitlines()]
        assert re.fullmatch(r"local 50% 3MB 3MB \w+ 3MB in 2 files", " ".join(lines[4]))
        assert (lines[7][1:3], lines[7][-1]) == (["download", "3MB"], source)
        assert "Downloads 50% from disk of 6MB in the last" in text_of(
            await hurried.get("/runners")
        )
        assert f"{source} local 3MB" in text_of(await hurried.get("/caches"))
        metrics = await download_metrics(hurried)
        assert metrics.pop(("cache_stored_bytes", "local")) > len(ARCHIVE)
        assert metrics == {
            ("bytes_total", "local", "disk"): len(ARCHIVE),
            ("bytes_total", "local", "network"): len(ARCHIVE),
            ("cache_files", "local"): 2,
        }

        for query in ("?repo=acme/web", "?pool=build", "?downloads=false"):
            assert await listed(query) == ["home"]
        assert await listed("?downloads=true") == ["download", "action"]
        # Read as a pool and a repo, a download's key would give these two.
        pool, _, repo = source.rpartition("/")
        assert (
            await cleared("--pool", pool) == await cleared("--repo", repo) == "No cache matches.\n"
        )
        both = await cli(hurried, "caches", "clear", "--downloads", "--repo", "acme/web")
        assert "Downloads belong to no pool or repo." in both.failure
        assert await cleared("--downloads") == "Cleared 2 downloads of 3MB.\n"
        assert await listed() == ["home"]

        await until_downloads(hurried, await restore(), COLD)
        await hurried.until_clean()
        assert re.match(r"Cleared 1 cache of \S+ and \d downloads? of 3MB", await cleared())


async def test_a_full_cache_stays_readable_and_its_names_stay_text_and_private(
    hurried, monkeypatch
):
    hostile = "files.test/secret/<b>[red]\x1b[2J\u202e" + "x" * 5000 + "/end.tgz"
    keys = [*(f"files.test/secret/{n}" for n in range(1999)), hostile]
    files = [KeptCache(str(n), key, Fetched.DOWNLOAD, "", n, 0) for n, key in enumerate(keys)]
    monkeypatch.setattr(DownloadCache, "caches", lambda _: files)
    async with hurried.running():
        await until_host_has(hurried, files=2000)
        short = (await cli(hurried, "caches")).out
        assert (len(short.splitlines()), short.count("files.test")) == (16, 10)
        assert r"<b>[red]\x1b[2J\u202exxx" in short and "x/end.tgz" in short and len(short) < 2000
        assert (await cli(hurried, "caches", "list", "--all")).out.count("files.test") == 2000
        assert (await cli(hurried, "caches", "--json")).json["downloads"][0]["source"] == hostile

        first = await (await Visitor.sign_in(hurried)).read("/caches")
        assert r"<b>[red]\x1b[2J\u202exxx" in first.text and "1–25 of 2,000" in first.text  # noqa: RUF001
        assert "files.test/secret/0 " in text_of(await hurried.get("/caches?page=80"))

        for path in ("/caches", "/api/v1/caches", "/api/v1/hosts", "/runners"):
            reply = await hurried.request("GET", path, token=read_token(hurried))
            text = await reply.text()
            assert "files.test" not in text and re.search('2,000 files|"files":2000', text), path


async def test_the_count_of_bytes_from_disk_falls_only_when_the_cache_restarts(
    hurried, monkeypatch
):
    report, shown = DownloadsReport(), []
    monkeypatch.setattr(DownloadCache, "report", lambda _: report)
    async with hurried.running():
        for cached, since in [(900, 1), (700, 1), (950, 1), (5, 2)]:
            report = replace(report, served=Downloaded(cached, 0), since=since)
            await hurried.clock.skip(6)
            await until_host_has(hurried, cached_bytes=cached)
            shown.append((await download_metrics(hurried))["bytes_total", "local", "disk"])
    assert shown == [900, 900, 950, 5]


async def test_a_host_without_the_cache_shows_no_figures(hurried):
    async with hurried.running(downloads={"enabled": False}):
        await eventually(lambda: hurried.services.scaler.snapshot.hosts["local"].heartbeat_at)
        assert await download_metrics(hurried) == {}
        assert "Downloads" not in text_of(await hurried.get("/runners"))
        assert "No download cache is running" in text_of(await hurried.get("/caches"))


async def test_restores_that_bypass_the_cache_are_a_problem_until_one_is_served(
    hurried,
    restore,
    hook,  # noqa: F811
):
    async with hurried.running(alerts={"urls": [hook.url], "after": "1s"}) as sim:
        sim.blobs.etags = "none"
        for _ in range(3):
            await restore()
        await hurried.clock.until(lambda: hook.bodies, 90)
        [problem] = (await hurried.get("/api/v1/problems"))["problems"]
        assert (problem["key"], problem["level"]) == ("host:local:downloads-bypassed", "warning")
        page, status = text_of(await hurried.get("/runners")), (await cli(hurried, "status")).out
        for text in (page, status, hook.titles()[0] + hook.bodies[0]["message"]):
            assert "Host local: Jobs restore their caches without the download cache" in text
            assert "no strong ETag" in text
        sim.blobs.etags = "strong"
        await restore()
        await hurried.clock.until(lambda: len(hook.bodies) == 2, 90)
        assert (await hurried.get("/api/v1/problems"))["problems"] == []


async def test_a_cache_that_cannot_start_is_a_problem_until_it_can(hurried, monkeypatch):
    def keys():
        return [problem.key for problem in hurried.services.monitor.problems]

    monkeypatch.setattr("app.backends.downloads.RETRY_INTERVAL", 0)
    async with hurried.running():
        await until_host_has(hurried, files=0)
    [drafts] = hurried.root.glob("**/downloads/**/drafts")
    drafts.rmdir()
    drafts.touch()
    async with hurried.running():
        await hurried.clock.until(lambda: "host:local:downloads" in keys(), 60)
        said = "Host local: The download cache is not running"
        assert said in text_of(await hurried.get("/runners"))
        assert said in (await cli(hurried, "status")).out
        drafts.unlink()
        await hurried.clock.until(lambda: "host:local:downloads" not in keys(), 60)


def test_the_figures_in_words():
    assert downloads_text(2 * 10**9, 5000) == (
        "2GB came from the host's disk, and 5kB from the network."
    )
    assert downloads_text(0, 0) == ""
    shares = [share_text(share) for share in (0, 0.001, 0.5, 0.999, 1)]
    assert shares == ["0%", "1%", "50%", "99%", "100%"]
