import asyncio
import shutil
import ssl
import stat
import subprocess
import tarfile
from dataclasses import replace

import pytest
from aiohttp import web

from app.backends.machine import this_platform
from app.backends.process import download, host_folder, trial
from app.model.instance import Phase, Release
from app.network import Network
from app.scaler.hosts.backend import BackendError
from app.simulator import Simulator
from tests.backends.processes import PUPPET, archive_of, finish, reaches
from tests.support.folders import matches
from tests.support.needs import program
from tests.support.waiting import eventually


def versions(rig):
    return sorted(path.name for path in (rig.home / "packages").glob("*/"))


def stalling(archive, go_on):
    async def reply(request):
        response = web.StreamResponse(headers={"Content-Length": str(len(archive))})
        await response.prepare(request)
        await response.write(archive[:100])
        await go_on.wait()
        await response.write(archive[100:])
        return response

    return reply


def entry(name, kind, target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


async def test_nothing_starts_before_a_package_is_there_and_progress_is_shown(process):
    go_on = asyncio.Event()
    process.replies["2.336.0"] = stalling(process.replies["2.336.0"], go_on)

    async def shows_progress():
        return "downloading runner 2.336.0: 100B of " in (await backend.report()).preparing

    async with process.backend() as backend:
        with pytest.raises(BackendError, match="not been downloaded"):
            await backend.start(process.spec("early"))
        preparing = asyncio.create_task(backend.prepare(process.release))
        await eventually(shows_progress)
        go_on.set()
        await preparing
        report = await backend.report()
    assert report.preparing is None
    assert report.runner_size > 0


async def test_a_package_is_fetched_once_and_serves_at_once_after_a_restart(process):
    async with process.backend() as backend:
        release = replace(process.release, token="t0ken")
        await asyncio.gather(backend.prepare(release), backend.prepare(release))
    async with process.backend() as backend:
        assert (await backend.report()).preparing is None
        await backend.start(process.spec("a"))
        assert await process.ask("a", "cat version") == "2.336.0"
        await backend.prepare(process.release)
    assert [request.headers["Authorization"] for request in process.requests] == ["Bearer t0ken"]


async def test_the_download_goes_through_the_proxy_that_the_environment_names(process, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", str(process.server.make_url("")))
    async with process.backend() as backend:
        url = f"http://localhost:{process.server.port}/2.336.0"
        await backend.prepare(replace(process.release, url=url))
    assert process.requests[0].raw_path == url  # only a proxy is given the whole address


async def test_a_private_authority_is_trusted_only_once_it_is_named(process):
    pem = process.folder / "server.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", f"{pem}.key", "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem, f"{pem}.key")
    site = web.TCPSite(process.server.runner, "127.0.0.1", 0, ssl_context=tls)
    await site.start()
    release = replace(process.release, url=f"https://127.0.0.1:{site.port}/2.336.0")
    async with process.backend() as backend:
        with pytest.raises(BackendError, match="certificate verify failed"):
            await backend.prepare(release)
        process.network = Network(ca=pem.read_text())
        await backend.prepare(release)
    assert versions(process) == ["2.336.0"]


@pytest.mark.parametrize("damage", ["emptied file", "deleted root"])
async def test_a_damaged_cache_is_fetched_again(process, damage):
    async with process.prepared():
        pass
    if damage == "emptied file":
        (process.home / "packages/2.336.0/bin/Runner.Worker").write_text("")
    else:
        shutil.rmtree(process.root)
    async with process.backend() as backend:
        assert (await backend.report()).preparing
        await backend.prepare(process.release)
        await backend.start(process.spec("a"))
        assert "sleep" in await process.ask("a", "cat bin/Runner.Worker")


async def test_a_bad_update_leaves_the_working_package_in_use(process):
    async def refuse(_):
        raise web.HTTPForbidden

    corrupt = replace(process.publish("2.337.0"), sha256="0" * 64)
    refused = process.publish("2.338.0")
    process.replies["2.338.0"] = refuse
    bad = {
        "checksum": corrupt,
        "the answer was 403 Forbidden$": replace(refused, url=f"{refused.url}?signature=secret"),
        "no bin/Runner.Listener": process.publish("2.339.0", archive_of({"run.sh": ""})),
        "runner 2.340.0: ": process.publish("2.340.0", b"<html>Sign in to the proxy</html>"),
        "not a runner version": replace(corrupt, version="../up"),
    }
    async with process.prepared() as backend:
        for complaint, release in bad.items():
            with pytest.raises(BackendError, match=complaint):
                await backend.prepare(release)
        assert (await backend.report()).preparing is None
    assert versions(process) == ["2.336.0"]
    assert not list((process.home / "scratch").iterdir())


async def test_a_package_with_no_checksum_must_come_by_a_safe_route(process, monkeypatch):
    async with process.backend() as backend:
        await backend.prepare(replace(process.release, sha256=None))
        monkeypatch.setattr(download, "LOOPBACK", ())  # as if the server were another machine
        newer = process.publish("2.337.0")
        with pytest.raises(BackendError, match=r"no checksum .* not sent over HTTPS"):
            await backend.prepare(replace(newer, sha256=None))
        await backend.prepare(newer)


async def test_an_archive_cannot_reach_outside_its_folder(process):
    outside = process.folder / "outside"
    outside.mkdir()
    link = entry("./out", tarfile.SYMTYPE, str(outside))
    archives = [
        archive_of(PUPPET | {"../../../../../../outside/planted": "x"}),
        archive_of(PUPPET | {"out/planted": "x"}, link),
        archive_of(PUPPET, link),
        archive_of(PUPPET, entry("./pipe", tarfile.FIFOTYPE)),
    ]
    async with process.backend() as backend:
        for number, archive in enumerate(archives):
            with pytest.raises(BackendError):
                await backend.prepare(process.publish(f"3.{number}", archive))
    assert not list(outside.iterdir())
    assert versions(process) == []


async def test_the_cache_is_ours_and_not_writable_whatever_the_archive_says(process):
    async with process.prepared():
        status = (process.home / "packages/2.336.0/bin/Runner.Listener").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid) == (0o755, process.root.stat().st_uid)


async def test_a_download_cut_short_by_a_kill_is_cleared_and_done_again(process):
    archive, go_on = process.replies["2.336.0"], asyncio.Event()
    process.replies["2.336.0"] = stalling(archive, go_on)
    async with process.daemon() as daemon:
        preparing = asyncio.create_task(daemon.prepare(process.release))
        (partial,) = await eventually(lambda: matches(process.home, "scratch/*/archive"))
    await asyncio.gather(preparing, return_exceptions=True)
    go_on.set()
    process.replies["2.336.0"] = archive
    async with process.prepared():
        await eventually(lambda: not partial.parent.exists())
    assert versions(process) == ["2.336.0"]


async def test_new_runners_get_the_new_version_and_the_old_one_goes(process):
    async with process.prepared() as backend:
        await backend.prepare(process.publish("2.337.0"))
        await backend.start(process.spec("a"))
        assert await process.ask("a", "cat version") == "2.337.0"
    assert versions(process) == ["2.337.0"]


async def test_an_old_version_stays_while_a_runner_shares_its_files(root_daemon):
    async with root_daemon.prepared() as backend:
        await backend.start(root_daemon.spec("old"))
    async with root_daemon.backend() as backend:
        await backend.prepare(root_daemon.publish("2.337.0"))
        assert await root_daemon.ask("old", "ls -d externals/node") == "externals/node"
        await finish(root_daemon, backend, "old")
    assert versions(root_daemon) == ["2.337.0"]


async def test_a_missing_library_is_named_before_any_runner_starts(root_daemon, monkeypatch):
    rig = root_daemon
    monkeypatch.setattr(trial, "RETRY_INTERVAL", 0)
    async with Simulator() as sim, rig.backend() as backend:
        icu = sim.releases.icu = rig.folder / "libicu"
        listed = sim.releases.listing()[0]
        address = listed["download_url"], listed["sha256_checksum"]
        await backend.prepare(Release(sim.releases.latest, this_platform(), *address))
        assert "libicu-dev" in (await backend.report()).blocked
        icu.touch()
        assert (await backend.report()).blocked is None
        assert not list(rig.home.glob("**/_diag"))

        icu.unlink()
        assert (await backend.report()).blocked is None  # it is tried once
        await backend.start(rig.spec("a"))
        assert "libicu-dev" in (await reaches(backend, "a", Phase.EXITED)).problem
        await backend.stop("a")
        assert "libicu-dev" in (await backend.report()).blocked


async def test_the_listener_is_tried_with_the_hosts_env(process):
    process.configure(env={"VERSION": "echo no libssl; echo more; exit 127"})
    async with process.prepared() as backend:
        assert (await backend.report()).blocked.endswith("start on this machine: no libssl")
        process.configure(env={})
        assert (await backend.report()).blocked is None


async def test_a_burst_finds_a_copy_of_a_large_package_ready_for_each_runner(process, monkeypatch):
    def spares():
        made = (path for path in process.home.glob("scratch/*") if path.stat().st_mode == 0o40755)
        return {path.stat().st_ino for path in made}

    monkeypatch.setattr(host_folder, "QUICK_COPY", 0)
    process.configure(ceiling=3)
    async with process.prepared() as backend:
        await eventually(lambda: len(spares()) == 3)
        ready = spares()
        for name in "ab":
            await backend.start(process.spec(name))
        assert len({slot.stat().st_ino for slot in process.home.glob("slots/*")} & ready) == 2
        process.configure(min_free_disk="1000TB")
        await backend.report()
        await eventually(lambda: not list(process.home.glob("scratch/*")))


async def test_a_trusted_job_that_edits_the_cache_or_a_spare_copy_spoils_no_runner(process):
    async with process.prepared() as backend:
        await asyncio.sleep(0.02)  # file times advance in ticks of up to 10 ms
        for version in process.home.glob("**/version"):
            version.write_text("2.336.x")
        with pytest.raises(BackendError, match="package was changed"):
            await backend.start(process.spec("a"))
        assert "changed" in (await backend.report()).preparing
        await backend.prepare(process.release)
        await backend.start(process.spec("a"))
        assert await process.ask("a", "cat version") == "2.336.0"
