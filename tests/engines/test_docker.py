import asyncio
import base64
import json
import os
import ssl
from dataclasses import replace

import psutil
import pytest
from aiodocker import DockerError
from aiodocker.images import DockerImages

from app.backends.container.docker import configs, engine_at, images
from app.backends.container.launch import LISTENER, OFFICIAL_IMAGE
from app.model.host import Reading
from app.model.instance import Phase
from app.model.spec import Build
from app.scaler.hosts.backend import BackendError
from tests.backends.engines import HOOKS, ON_PODMAN, PUPPET
from tests.engines.network import Relay, make_certificate, server_tls
from tests.engines.registry import layer
from tests.engines.watching import failure, reaches, reported
from tests.support.waiting import eventually

pytestmark = ON_PODMAN


def puppet(edition):
    return layer({LISTENER[0]: PUPPET, "/edition": f"{edition}\n"})


@pytest.fixture
def docker(on_podman):
    return on_podman


async def test_a_job_can_read_the_guard_but_not_change_it(docker, backend):
    script = """
        guard=$ACTIONS_RUNNER_HOOK_JOB_STARTED
        wc -c <"$guard"
        exec 2>/dev/null
        chmod u+w "$guard" || echo no chmod
        rm -f "$guard" || echo no rm
        mv "${guard%/*}" /opt/other || echo no mv
    """
    output = await docker.output_of(
        backend, script, docker.spec("probe", ACTIONS_RUNNER_HOOK_JOB_STARTED="/dev/null")
    )
    size = (HOOKS / "guard.sh").stat().st_size
    assert output.splitlines() == [str(size), "no chmod", "no rm", "no mv"]


async def test_a_runner_is_unprivileged_limited_and_under_an_init(docker, backend):
    docker.configure(cpus=0.5, memory="64MiB", shm_size="8MiB")
    await backend.start(docker.spec("a"))
    shown = await docker.engine.inspect(*await docker.traces("a"))
    host = shown["HostConfig"]
    assert (host["NanoCpus"], host["Memory"], host["ShmSize"]) == (5 * 10**8, 2**26, 2**23)
    assert not host["Privileged"]
    assert {m["Destination"] for m in shown["Mounts"]} == {"/usr", "/etc/alternatives", "/orders"}
    assert "jit-of-a" not in str([shown["Path"], shown["Args"], shown["Config"]["Labels"]])

    script = 'echo "$(id -u) $(($$ > 1)) $ACTIONS_RUNNER_INPUT_JITCONFIG $NOTE"'
    output = await docker.output_of(backend, script, docker.spec("probe", NOTE="a 'b' $(c)=d"))
    assert output == "1001 1 jit-of-probe a 'b' $(c)=d"


async def test_a_launch_that_fails_says_why_and_leaves_nothing(docker, backend):
    docker.configure(image=docker.engine.registry.push("empty:1", layer()), network="nowhere")
    await backend.prepare(docker.release)
    with pytest.raises(BackendError, match="nowhere"):
        await backend.start(docker.spec("a"))
    assert await docker.traces("a") == []


async def test_a_container_that_was_never_started_is_found_and_removed(docker, backend):
    labels = {"stablehand.install": "one", "stablehand.host": "engine", "stablehand.runner": "a"}
    async with docker.engine.client() as client:
        await client.containers.create(
            {"Image": docker.host["image"], "Cmd": ["true"], "Labels": labels}
        )
    assert "cut short" in (await reaches(backend, "a", Phase.EXITED)).output
    await backend.stop("a")
    assert await docker.traces("a") == []


async def test_a_half_removed_container_hides_no_other(docker, backend):
    async with docker.backend("two") as theirs:
        for owner, name in ((backend, "a"), (theirs, "c")):
            await owner.start(docker.spec(name))
            await docker.exit(name, 0)
            await reaches(owner, name, Phase.EXITED)
        await backend.start(docker.spec("b"))
        for container in await docker.traces("a") + await docker.traces("c"):
            docker.engine.lose_storage_of(container)

        await reaches(backend, "b", Phase.STARTING)
        assert [instance.name for instance in await backend.instances()] == ["b"]
        with pytest.raises(DockerError, match="container not known"):
            await docker.traces("c")  # which is not ours to remove
        assert await theirs.instances() == []


async def test_two_runners_never_get_the_same_gpu(docker, backend, monkeypatch):
    give = configs.give_gpus

    def give_without_the_device(config, gpus, podman):
        give(config, gpus, podman)
        devices = [each["PathOnHost"] for each in config["HostConfig"].pop("Devices")]
        assert devices == [f"nvidia.com/gpu={gpu}" for gpu in gpus]

    async def gpus():
        containers = await docker.engine.containers()
        return {
            c["Labels"]["stablehand.runner"]: c["Labels"][configs.GPU_LABEL] for c in containers
        }

    monkeypatch.setattr(configs, "give_gpus", give_without_the_device)
    docker.configure(gpus=[0, 1])
    starts = (backend.start(docker.spec(name)) for name in "abc")
    refused = [str(e) for e in await asyncio.gather(*starts, return_exceptions=True) if e]
    assert refused == ["every GPU is taken (0, 1)"]
    held = await gpus()
    assert sorted(held.values()) == ["0", "1"]

    async with docker.backend() as restarted:
        assert (await restarted.report()).blocked == refused[0]
        name, gpu = held.popitem()
        await restarted.stop(name)
        assert (await restarted.report()).blocked is None
        await restarted.start(docker.spec("d"))
        assert await gpus() == {**held, "d": gpu}

        pair = replace(docker.spec("e"), build=Build(image=docker.host["image"], gpus=2))
        await restarted.stop("d")
        with pytest.raises(BackendError, match="needs 2 of this host's 2 `gpus`, and 1 are free"):
            await restarted.start(pair)
        await restarted.stop(*held)
        await restarted.start(pair)
        assert await gpus() == {"e": "0 1"}


@pytest.fixture
async def with_dind(docker, backend):
    """Stubs stand in for Docker: this shows what is shared, and not that dockerd likes it."""

    async def prepare(dockerd):
        runner = {
            LISTENER[0]: PUPPET,
            "/home/runner/externals/node": "node\n",
            "/stubs/docker": '#!/bin/sh\ntest -e "${DOCKER_HOST#unix://}"',
        }
        daemon = {"/stubs/dockerd-entrypoint.sh": f"#!/bin/sh\n{dockerd}"}
        docker.configure(
            dind=True,
            image=docker.engine.registry.push("with-docker:1", layer(runner)),
            dind_image=docker.engine.registry.push(f"dind:{len(dockerd)}", layer(daemon), user=0),
        )
        await backend.prepare(docker.release)

    return prepare


async def test_dind_shares_the_runners_paths_and_network_and_goes_with_it(
    docker, backend, with_dind
):
    await with_dind("""
        cp /home/runner/externals/node /home/runner/_work/seen
        readlink /proc/self/ns/net >/home/runner/_work/net
        touch /run/dind/docker.sock
        exec sleep 600
    """)
    script = """
        touch _work/mine && cat _work/seen
        [ "$(readlink /proc/self/ns/net)" = "$(cat _work/net)" ] && echo same network
    """
    assert await docker.output_of(backend, script) == "node\nsame network"
    assert await docker.engine.containers() == []
    assert docker.engine.run("volume", "ls", "--quiet") == ""


async def test_a_runner_whose_docker_daemon_dies_fails_with_its_words(docker, backend, with_dind):
    await with_dind("echo iptables not found; exit 1")
    await backend.start(docker.spec("a"))
    output = (await reaches(backend, "a", Phase.EXITED)).output
    assert output == "iptables not found\nThe runner's own Docker daemon exited."
    await backend.stop("a")
    assert await docker.traces("a") == []


async def test_the_official_image_follows_githubs_version(docker, monkeypatch):
    def tags():
        names = docker.engine.run("images", "--format={{.Repository}}:{{.Tag}}").split()
        return {name.rpartition(":")[2] for name in names if name.startswith(OFFICIAL_IMAGE)}

    monkeypatch.setattr(images, "RETRY_AFTER", 0.1)
    registry = docker.engine.registry
    for version in ("2.9.0", "2.99.0"):
        registry.push(f"actions/actions-runner:{version}", puppet(version))
    docker.engine.run("pull", f"{OFFICIAL_IMAGE}:2.9.0")  # someone else's
    docker.configure(image=None)
    async with docker.backend() as backend:
        await backend.prepare(replace(docker.release, version="2.99.0"))
        await reported(backend, lambda _: tags() == {"2.9.0", "2.99.0"})

    async with docker.backend() as backend:
        await backend.prepare(replace(docker.release, version="2.100.0"))  # not published yet
        report = await backend.report()
        assert (report.preparing, report.blocked) == (None, None)
        assert await docker.output_of(backend, "cat /edition") == "2.99.0"

        registry.push("actions/actions-runner:2.100.0", puppet("2.100.0"))
        await reported(backend, lambda _: tags() == {"2.9.0", "2.100.0"})
        assert await docker.output_of(backend, "cat /edition") == "2.100.0"

        docker.configure(image=f"{OFFICIAL_IMAGE}:2.50.0")  # for which no other version will do
        with pytest.raises(BackendError, match="manifest unknown"):
            await backend.prepare(docker.release)


async def test_a_pull_shows_until_it_ends_and_a_failed_one_clears_by_itself(docker, monkeypatch):
    monkeypatch.setattr(images, "RETRY_AFTER", 0.2)
    registry = docker.engine.registry
    docker.configure(image=f"{registry.address}/late:1")
    async with docker.backend() as backend:
        registry.open.clear()
        preparing = asyncio.create_task(backend.prepare(docker.release))
        await reported(
            backend, lambda report: report.preparing == f"pulling {registry.address}/late:1"
        )
        registry.open.set()
        with pytest.raises(BackendError, match="manifest unknown"):
            await preparing
        await reported(backend, lambda report: "manifest unknown" in (report.blocked or ""))

        registry.push("late:1", puppet("late"))
        await reported(backend, lambda report: not report.blocked and not report.preparing)
        assert await docker.output_of(backend, "cat /edition") == "late"


async def test_a_moving_tag_is_refreshed_and_outlasts_its_registry(docker, monkeypatch):
    async def runs(edition):
        await backend.report()
        return await docker.output_of(backend, "cat /edition") == edition

    monkeypatch.setattr(images, "REFRESH_AFTER", 0.1)
    registry = docker.engine.registry
    docker.configure(image=registry.push("moving:latest", puppet("old")).removesuffix(":latest"))
    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        registry.push("moving:latest", puppet("new"))
        await eventually(lambda: runs("new"))

    registry.withdraw("moving:latest")
    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        assert await runs("new")
        assert (await backend.report()).blocked is None


async def test_an_image_that_arrived_just_before_a_stop_goes_when_superseded(docker, monkeypatch):
    arrived, tag = asyncio.Event(), DockerImages.tag

    async def tag_late(*args, **options):
        arrived.set()
        await asyncio.sleep(0.1)
        return await tag(*args, **options)

    monkeypatch.setattr(DockerImages, "tag", tag_late)
    registry = docker.engine.registry
    name = registry.push("stopped:latest", puppet("stopped"))
    docker.configure(image=name)
    async with docker.backend() as backend:
        await backend.pull_images()
        await arrived.wait()
    old = docker.engine.run("images", "--quiet", name).split()[0]

    registry.push("stopped:latest", puppet("later"))
    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        await eventually(lambda: old not in docker.engine.run("images", "--quiet"))


async def test_a_private_image_is_pulled_with_the_users_login(docker, tmp_path, monkeypatch):
    registry, login = docker.engine.registry, base64.b64encode(b"ci:pass:word").decode()
    monkeypatch.setattr(registry, "login", f"Basic {login}")
    docker.configure(image=registry.push("private:1", puppet("private")))
    async with docker.backend() as backend:
        with pytest.raises(BackendError, match="cannot pull"):
            await backend.prepare(docker.release)
    logins = {"auths": {registry.address: {"auth": login}}}
    (tmp_path / "config.json").write_text(json.dumps(logins))
    async with docker.backend() as backend:
        await backend.prepare(docker.release)


async def test_a_local_engine_has_this_machines_readings(backend):
    reading = (await backend.report()).reading
    assert reading.cores and reading.memory_bytes and reading.free_disk


async def test_a_remote_engine_tells_only_its_size_and_is_found_again_after_an_outage(
    docker, tmp_path
):
    tls_dir = make_certificate(tmp_path / "tls")
    tls = server_tls(tls_dir, ssl.CERT_REQUIRED)
    async with Relay(tls, lambda: asyncio.open_unix_connection(docker.engine.socket)) as relay:
        docker.configure(url=relay.url, tls_dir=tls_dir, ceiling=2)
        async with docker.backend() as backend:
            await backend.prepare(docker.release)
            size = Reading(cores=os.cpu_count(), memory_bytes=psutil.virtual_memory().total)
            assert (await backend.report()).reading == size
            assert await docker.output_of(backend, "ls /opt/stablehand/guard.sh") == (
                "/opt/stablehand/guard.sh"
            )
            await backend.start(docker.spec("a"))
            await docker.listen("a")
            await reaches(backend, "a", Phase.LISTENING)

            relay.up = False
            relay.cut()
            assert "unreachable" in await failure(backend.report)
            assert "unreachable" in await failure(backend.instances)
            await docker.take_job("a")
            relay.up = True
            await reaches(backend, "a", Phase.WORKING)

        with pytest.raises(BackendError, match="certificate"):
            await engine_at(relay.url, make_certificate(tmp_path / "stranger"))


async def test_set_up_can_ask_what_answers_at_an_address(podman, tmp_path):
    assert (await engine_at(podman.url)).startswith("Podman ")
    with pytest.raises(BackendError, match="No such file"):
        await engine_at(f"{podman.url}.missing")
    with pytest.raises(BackendError, match=r"must hold ca\.pem"):
        await engine_at(f"https://{podman.registry.address}", tmp_path)
