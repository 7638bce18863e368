"""The download cache in containers, with real Node.

No container can reach the blob store on loopback, so whatever a job gets came through the cache.
"""

import asyncio
import hashlib
import io
import json
import os
import platform
import shlex
import socket
import ssl
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from app.backends.container.docker import downloads, externals
from app.backends.container.launch import LISTENER
from app.backends.downloads import ARCHIVES_VARIABLE, TICKET
from app.model.downloads import Downloaded
from app.model.instance import Phase
from app.simulator.blobs import BlobStore
from tests.backends.engines import LISTENING, ON_DOCKER, ON_PODMAN, PUPPET, RUNNING
from tests.engines.dockerd import debian
from tests.engines.network import Relay, make_certificate, server_tls
from tests.engines.registry import BORROWED, layer
from tests.engines.watching import reaches, reported
from tests.ssh.machines import Machine
from tests.support.needs import program
from tests.support.waiting import eventually

NODE = "/home/runner/externals/node20/bin/node"
LIBSTDCXX = f"/usr/lib/{platform.machine()}-linux-gnu/libstdc++.so.6"
CONTENT = os.urandom(3 * 2**20)
DIGEST = hashlib.sha256(CONTENT).hexdigest()
DOWNLOAD = shlex.quote("""
    require('http').get(process.env['INPUT_CACHE-URL'], async (reply) => {
      const hash = require('crypto').createHash('sha256');
      for await (const chunk of reply) hash.update(chunk);
      console.log(hash.digest('hex'));
    });
""")
TAKE_JOB = f"echo '{LISTENING}'; echo '{RUNNING}'"
WRAPPED = "test -e externals/stablehand && echo wrapped || echo plain"

on_both = pytest.mark.parametrize(
    "engine", [pytest.param("docker", marks=ON_DOCKER), pytest.param("podman", marks=ON_PODMAN)]
)


@pytest.fixture
async def blobs():
    async with BlobStore() as store:
        store.put("/file", CONTENT)
        yield store


@pytest.fixture
def rig(request, engine):
    return request.getfixturevalue(f"on_{engine}")


@pytest.fixture
def docker(rig, blobs):
    rig.sections = {"downloads": {"hosts": [blobs.host]}, "github": {"url": blobs.url}}
    rig.configure(image=image_with_node(rig), min_free_disk=0)
    return rig


def image_with_node(rig, edition="1", **options):
    files = {LISTENER[0]: PUPPET, NODE: Path(program("node")), f"{NODE}.edition": f"{edition}\n"}
    name = f"with-node:{edition}"
    return rig.engine.registry.push(name, layer(files), **options)


def action(blobs, node=NODE):
    """The runner passes an input in a variable whose name no shell could assign."""
    url = shlex.quote(f"INPUT_CACHE-URL={blobs.sign('/file')}")
    return f"env {url} {node} -e {DOWNLOAD}"


def volumes(docker):
    label = f"--filter=label=stablehand.install={docker.prefix}one"
    return set(docker.engine.run("volume", "ls", "--quiet", label).split())


async def why_there_is_no_cache(backend):
    report = await reported(backend, lambda report: report.problems)
    [problem] = report.problems
    assert (problem.level, report.downloads) == ("note", None)
    assert await backend.try_downloads() == problem
    return problem.detail


@on_both
async def test_a_second_container_is_served_from_disk(docker, backend, blobs):
    first = await docker.ending_of(backend, f"{TAKE_JOB}; {action(blobs)}")
    second = await docker.ending_of(backend, f"{TAKE_JOB}; {action(blobs)}")
    assert first.output.endswith(DIGEST) and second.output.endswith(DIGEST)
    assert first.activity.downloads == Downloaded(0, len(CONTENT))
    assert second.activity.downloads == Downloaded(len(CONTENT), 0)
    assert blobs.sent_bytes < len(CONTENT) + 10

    assert (await backend.try_downloads()).level == "ok"
    report = await backend.report()
    assert (report.downloads.stored_bytes, report.problems) == (len(CONTENT), ())
    [kept] = await backend.caches()
    await backend.clear_caches([kept.name])
    assert await backend.caches() == []

    await backend.purge(None)
    assert volumes(docker) == set()
    assert list(docker.settings.state_dir.glob("downloads/*")) == []


@pytest.mark.parametrize("engine", [pytest.param("docker", marks=ON_DOCKER)])
class TestOnOneEngine:
    @pytest.mark.parametrize("shell", ["dash", "busybox"])
    async def test_any_user_and_shell_can_run_an_action(self, docker, backend, blobs, shell):
        as_sh = f"{program(shell)}:{Path('/bin/sh').resolve()}:ro"
        image = image_with_node(docker, shell, user=4321)
        docker.configure(image=image, volumes=[*docker.host["volumes"], as_sh])
        await backend.prepare(docker.release)
        assert await docker.output_of(backend, action(blobs)) == DIGEST

    async def test_a_running_container_reaches_a_restarted_daemon(self, docker, blobs):
        async with docker.backend() as backend:
            await backend.prepare(docker.release)
            await backend.start(docker.spec("a"))
        before = volumes(docker)
        async with docker.backend() as backend:
            await backend.pull_images()
            await backend.instances()
            await reported(backend, lambda report: report.downloads)
            async with docker.backend() as doctors:
                await doctors.report()
            docker.order("a", f"{action(blobs)}; exit")
            assert (await reaches(backend, "a", Phase.EXITED)).output == DIGEST
        assert volumes(docker) == before

    async def test_a_later_job_finds_the_archive_of_an_action(self, docker, backend, blobs):
        commit, buffer = "c" * 40, io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz", pax_headers={"comment": commit}) as archive:
            archive.addfile(tarfile.TarInfo("checkout/action.yml"))
        blobs.put(f"/actions/checkout/archive/{commit}.tar.gz", buffer.getvalue(), public=True)
        lookup = f"Check if action archive 'actions/checkout@{commit}' already exists"
        log = f'mkdir _diag; (seq 30000; echo "{lookup}"; seq 30000) >_diag/Worker_1.log'
        await docker.output_of(backend, log)
        await eventually(backend.caches)
        listing = f"tar -tf ${ARCHIVES_VARIABLE}/actions_checkout/{commit}.tar.gz"
        assert await docker.output_of(backend, listing) == "checkout/action.yml"

    async def test_a_users_own_folder_of_archives_stays(self, docker, backend):
        script = f"echo ${ARCHIVES_VARIABLE}"
        spec = docker.spec("a", **{ARCHIVES_VARIABLE: "/of-the-pool"})
        assert await docker.output_of(backend, script, spec) == "/of-the-pool"
        docker.configure(image=image_with_node(docker, "own", env=[f"{ARCHIVES_VARIABLE}=/baked"]))
        await backend.prepare(docker.release)
        assert await docker.output_of(backend, f"{WRAPPED}; {script}") == "wrapped\n/baked"

    async def test_downloads_get_only_what_the_kept_folders_leave(self, docker, backend, blobs):
        docker.configure(caches=["/cache"])
        job = f"{TAKE_JOB}; {action(blobs)}; head -c 2000000 /dev/zero >/cache/x"
        await docker.output_of(backend, job, replace(docker.spec("a"), cache_key="kept"))
        assert len(await backend.caches()) == 2
        docker.configure(cache_budget="4MB")
        report = await reported(backend, lambda report: report.downloads.files == 0)
        assert report.caches == {"kept"}

    async def test_the_doctors_trial_fails_if_the_preload_does_nothing(
        self, docker, backend, monkeypatch
    ):
        monkeypatch.setitem(externals.SCRIPTS, "preload.js", "")
        await reported(backend, lambda report: report.downloads)
        assert (await backend.try_downloads()).detail == "Node did not reach the cache."

    @pytest.mark.slow
    async def test_the_agent_serves_an_engine_over_ssh(self, docker, blobs, tmp_path):
        with Machine(tmp_path / "mini") as machine:
            docker.configure(**machine.way_in)
            async with docker.backend() as backend:
                await backend.prepare(docker.release)
                assert await docker.output_of(backend, action(blobs)) == DIGEST
                assert (await backend.try_downloads()).level == "ok"
                await backend.purge(None)
            assert (volumes(docker), list(machine.state.rglob("socket"))) == (set(), [])

    async def test_a_half_made_volume_is_not_used(self, docker, backend, monkeypatch):
        hanging = externals.SCRIPTS | {"wrap.sh": "touch /wrapped/half; sleep 600"}
        with monkeypatch.context() as patch:
            patch.setattr(externals, "SCRIPTS", hanging)
            patch.setattr(downloads, "PATIENCE", 0.1)
            async with docker.backend() as killed:
                assert await docker.output_of(killed, WRAPPED) == "plain"
                [volume] = volumes(docker)
                [shown] = json.loads(docker.engine.run("volume", "inspect", volume))
                await eventually(Path(shown["Mountpoint"], "half").exists)
        assert await docker.output_of(backend, "ls externals") == "node20\nstablehand"

    async def test_a_launch_that_the_mounts_break_is_made_without_them(self, docker, backend):
        own = f"{docker.folder}/orders:/home/runner/externals/node99:ro"
        assert await docker.output_of(backend, WRAPPED) == "wrapped"
        docker.configure(volumes=[*docker.host["volumes"], own])
        assert await docker.output_of(backend, WRAPPED) == "plain"
        assert "read-only file system" in await why_there_is_no_cache(backend)

    async def test_an_image_without_node_runs_as_it_is(self, docker, backend):
        docker.configure(image=docker.engine.registry.push("bare:1", layer({LISTENER[0]: PUPPET})))
        await backend.prepare(docker.release)
        assert await docker.output_of(backend, "ls; env | grep -c DOWNLOADS") == "bin\n0"
        assert "there is no Node in /home/runner/externals" in await why_there_is_no_cache(backend)
        await eventually(lambda: volumes(docker) == set())

    async def test_a_remote_engine_has_no_cache(self, docker, tmp_path):
        tls_dir = make_certificate(tmp_path / "tls")
        tls = server_tls(tls_dir, ssl.CERT_REQUIRED)
        async with Relay(tls, lambda: asyncio.open_unix_connection(docker.engine.socket)) as relay:
            docker.configure(url=relay.url, tls_dir=tls_dir, ceiling=2)
            async with docker.backend() as backend:
                await backend.prepare(docker.release)
                assert "The engine is remote" in await why_there_is_no_cache(backend)
                assert await docker.output_of(backend, WRAPPED) == "plain"
        assert not (docker.settings.state_dir / "downloads").exists()


@on_both
async def test_root_in_a_container_can_change_nothing_that_others_get(docker, backend):
    docker.configure(image=image_with_node(docker, "root", user=0))
    await backend.prepare(docker.release)
    script = f"""
        ls externals/stablehand/run
        for path in {NODE} externals externals/stablehand/preload.js \\
            externals/stablehand/run/socket ${ARCHIVES_VARIABLE}; do
            chmod 777 $path 2>&1 | grep -o Read-only
        done
    """
    said = (await docker.output_of(backend, script)).split()
    assert said == ["actions", "socket", *["Read-only"] * 5]


@on_both
async def test_the_volume_follows_the_image_and_the_setting(docker, backend):
    async def only_volume():
        await backend.report()
        return len(names := volumes(docker)) == 1 and names

    edition = f"{WRAPPED}; cat {NODE}.edition"
    assert await docker.output_of(backend, edition) == "wrapped\n1"
    [first] = volumes(docker)
    docker.engine.run("volume", "rm", first)
    assert await docker.output_of(backend, edition) == "wrapped\n1"

    await backend.start(docker.spec("old"))
    docker.configure(image=image_with_node(docker, "2"))
    await backend.prepare(docker.release)
    assert await docker.output_of(backend, edition) == "wrapped\n2"
    assert first in volumes(docker)
    docker.order("old", "exit")
    await backend.stop("old")
    assert first not in await eventually(only_volume)

    docker.sections["downloads"]["enabled"] = False
    docker.configure()
    assert await docker.output_of(backend, edition) == "plain\n2"
    report = await reported(backend, lambda _: not volumes(docker))
    assert (report.downloads, report.problems) == (None, ())


@on_both
@pytest.mark.parametrize("sees_the_folder", [False, True])
async def test_an_engine_that_cannot_reach_the_socket_is_left_as_it_was(
    docker, tmp_path, monkeypatch, sees_the_folder
):
    """A daemon in a container has other folders, and Docker Desktop shares no sockets."""
    seen, make = tmp_path / "seen", downloads.ExternalsVolumes
    if sees_the_folder:
        seen.mkdir()
        monkeypatch.chdir(seen)
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind("socket")
    monkeypatch.setattr(downloads, "ExternalsVolumes", lambda *parts: make(*parts[:-1], seen))
    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        assert await docker.output_of(backend, WRAPPED) == "plain"
        reason = await why_there_is_no_cache(backend)
    assert ("ECONNREFUSED" if sees_the_folder else str(seen)) in reason
    assert volumes(docker) == set()
    assert seen.exists() == sees_the_folder


@ON_DOCKER
async def test_a_container_job_of_a_process_host_is_served(stable, on_docker):
    """The runner's folders are mounted as the real runner mounts them, also after a restart."""
    store = stable.sim.blobs
    store.put("/file", CONTENT)
    stable.sim.releases.packs_node = True
    pool = {"repos": ["acme/web"], "min": 1}
    await stable.start(downloads={"hosts": [store.host]}, pools={"build": pool})
    await stable.until_runners(1, "idle")
    [ticket] = stable.root.glob(f"*/*/*/runner/_work/{TICKET}")
    folder = ticket.parents[1]
    mounts = [*BORROWED, f"{folder}/_work:/__w", f"{folder}/externals:/__e:ro"]
    options = ["--rm", "--network=none", *(f"--volume={each}" for each in mounts)]

    async def download():
        command = shlex.split(action(store, "/__e/node20/bin/node"))
        image = on_docker.host["image"]
        return await asyncio.to_thread(on_docker.engine.run, "run", *options, image, *command)

    assert await download() == f"{DIGEST}\n"
    await stable.stop()
    await stable.start()
    await stable.until_runners(1, "idle")
    assert await download() == f"{DIGEST}\n"
    assert store.sent_bytes < len(CONTENT) + 10


@ON_PODMAN
@pytest.mark.slow
@pytest.mark.parametrize("engine", ["podman"])
async def test_a_container_job_is_served_and_cannot_write(docker, blobs):
    """The inner image has only BusyBox and Node's libraries, and the runner's mounts."""
    files = {
        LIBSTDCXX: Path(LIBSTDCXX).read_bytes(),
        LISTENER[0]: PUPPET,
        NODE: Path(program("node")).read_bytes(),
        "/stubs/dockerd-entrypoint.sh": '#!/bin/sh\nexec "$@"',
    }
    registry, content = docker.engine.registry, layer(files)
    docker.configure(
        dind=True,
        image=registry.push("runner:node", content, base=debian()),
        dind_image=registry.push("dind:node", content, user=0, base=debian()),
        volumes=[docker.orders_volume],
    )
    inner = "docker run --rm -v $PWD/_work:/__w -v $PWD/externals:/__e"
    job = f"""
        mkdir -p /tmp/base/bin _work/_temp && cp /bin/busybox /tmp/base/bin
        for name in sh env od touch; do ln -s busybox /tmp/base/bin/$name; done
        cp --parents $(ldd /bin/busybox {NODE}.real | grep -o '/[^ ]*lib[^ ]*') /tmp/base 2>&-
        tar -cC /tmp/base . | docker import - base >/dev/null
        {action(blobs)}
        {inner}:ro base {action(blobs, "/__e/node20/bin/node")}
        {inner} base touch /__e/new /__e/stablehand/run/actions/new 2>&1 | grep -o Read-only
    """
    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        await reported(backend, lambda report: report.downloads)
        said = (await docker.output_of(backend, job)).splitlines()
        assert said == [DIGEST, DIGEST, "Read-only", "Read-only"]
        assert blobs.sent_bytes < len(CONTENT) + 10
        assert docker.engine.volumes() == volumes(docker)
