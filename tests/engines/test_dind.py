"""A real dockerd beside each runner, from an image made of Debian's packages.

The outer engine is Podman: Docker 20.10 starts no privileged container on a machine that lacks any
capability, as CI's do.
"""

import asyncio
import contextlib
import subprocess
from dataclasses import replace

import pytest

from app.backends.container.docker import configs
from app.backends.container.launch import LISTENER
from app.model.instance import Ending, Phase
from app.network import Network
from tests.backends.engines import ON_PODMAN, PUPPET, DockerRig
from tests.engines.dockerd import OwnDockerd, debian
from tests.engines.network import (
    Relay,
    make_certificate,
    namespace_on_a_link,
    server_tls,
    tunnelling_proxy,
)
from tests.engines.registry import layer
from tests.engines.watching import failure, reaches
from tests.support.waiting import eventually

pytestmark = [ON_PODMAN, pytest.mark.slow]

FILES = {
    LISTENER[0]: PUPPET,
    "/home/runner/externals/node": "node\n",
    # The one in docker:dind also ends by running its arguments.
    "/stubs/dockerd-entrypoint.sh": '#!/bin/sh\nexec "$@"',
}
# An image for the inner daemon, made with no registry.
IMPORT = "tar -chPf - /bin/busybox $(ldd /bin/busybox | grep -o '/[^ ]*') | docker import - base"


@pytest.fixture
def docker(on_podman):
    registry, content = on_podman.engine.registry, layer(FILES)
    on_podman.configure(
        dind=True,
        image=registry.push("runner:1", content, base=debian()),
        dind_image=registry.push("dind:1", content, user=0, base=debian()),
        volumes=[on_podman.orders_volume],
        memory="512MiB",
    )
    return on_podman


@pytest.fixture
def gateway(docker):
    with namespace_on_a_link() as (path, address):
        docker.configure(network=f"ns:{path}")
        yield address


async def test_a_job_builds_runs_a_service_and_mounts_its_workspace(docker):
    job = f"""
        exec 2>&1
        mkdir _work/web && cd _work/web && echo from the workspace >page
        {IMPORT} >/dev/null
        printf 'FROM base\\nCOPY page /www/index.html\\n' | docker build -q -t web -f- . >/dev/null
        docker network create job >/dev/null
        docker run -d --name web --network job -p 8080:80 web \\
            /bin/busybox httpd -f -h /www >/dev/null
        until busybox wget -qO- http://localhost:8080 2>/dev/null; do sleep 0.2; done
        docker run --rm --network job -v "$PWD:/__w" -v /home/runner/externals:/__e:ro base \\
            /bin/busybox sh -c 'busybox wget -qO /__w/fetched http://web; busybox cat /__e/node'
        cat fetched
        docker run -d base /bin/busybox dd if=/dev/zero of=/dev/null bs=200M >/dev/null
        echo done
    """

    async def measured():
        activity = (await reaches(backend, "a", Phase.WORKING)).activity
        return activity and activity.memory_bytes > 200 * 2**20

    async def output():
        text = (await backend.logs("a")).output
        return text.endswith("done") and text.splitlines()[1:]

    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        await backend.start(docker.spec("a"))
        await docker.take_job("a")
        docker.order("a", job)
        said = await eventually(output, 90)
        assert said == ["from the workspace", "node", "from the workspace", "done"]
        await eventually(measured)

        volumes = docker.engine.volumes()
        [runner] = [each for each in await docker.traces("a") if "dind" not in each["Names"][0]]
        docker.engine.run("kill", runner.id)
        assert (await reaches(backend, "a", Phase.EXITED)).exit_code == 137
        await backend.stop("a")
    assert await docker.traces("a") == []
    assert len(volumes) == 4
    assert docker.engine.volumes() == set()


async def test_it_pulls_from_a_mirror_behind_a_proxy_and_keeps_only_images(
    docker, tmp_path, gateway
):
    registry = docker.engine.registry
    registry.push("library/tiny:1", layer({"/tiny": "tiny"}))
    tls = make_certificate(tmp_path / "tls", "DNS:mirror.test")
    docker.configure(
        registry_mirror="https://mirror.test", caches=["/var/lib/docker"], min_free_disk=0
    )
    first, second = (replace(docker.spec(name), cache_key="build/1") for name in "ab")

    def connect():
        return asyncio.open_connection(*registry.address.split(":"))

    async with (
        Relay(server_tls(tls), connect) as mirror,
        tunnelling_proxy(gateway, "me:pw", {"mirror.test": mirror.port}) as proxy,
        docker.backend_behind(Network(proxy, ca=(tls / "ca.pem").read_text())) as backend,
    ):
        await backend.prepare(docker.release)
        await backend.start(first)
        await docker.take_job("a")
        docker.order(
            "a", "docker pull -q tiny:1 && docker create -v v:/v tiny:1 x >/dev/null; exit"
        )
        pulled = await reaches(backend, "a", Phase.EXITED, 90)
        assert pulled.output.endswith("docker.io/library/tiny:1")
        await backend.stop("a")

        listing = "docker images --format {{.Repository}}; docker ps -aq; docker volume ls -q"
        assert await docker.output_of(backend, listing, second) == "tiny"


async def test_nothing_is_left_after_docker_engine_restarts(tmp_path, monkeypatch):
    """Its sidecar is a stub, which needs no privilege."""

    def unprivileged(*arguments, make=configs.dind_config):
        config = make(*arguments)
        del config["HostConfig"]["Privileged"]
        return config

    monkeypatch.setattr(configs, "dind_config", unprivileged)
    stubs = {
        "/stubs/dockerd-entrypoint.sh": "#!/bin/sh\ntouch /run/dind/docker.sock; exec sleep 600",
        "/stubs/docker": '#!/bin/sh\ntest -e "${DOCKER_HOST#unix://}"',
    }
    with contextlib.closing(OwnDockerd()) as engine:
        rig, content = DockerRig(tmp_path, engine), layer(FILES | stubs)
        image, dind_image = engine.push("runner:1", content), engine.push("dind:1", content, user=0)
        rig.configure(dind=True, image=image, dind_image=dind_image)
        async with rig.backend() as backend:
            await backend.start(rig.spec("a"))
            await rig.listen("a")
            await reaches(backend, "a", Phase.LISTENING, 90)
            assert len(engine.volumes()) == 4

            await asyncio.to_thread(engine.crash)
            assert "unreachable" in await failure(backend.instances)
            await asyncio.to_thread(engine.start)
            assert (await reaches(backend, "a", Phase.EXITED)).ending is Ending.REBOOT
            await backend.stop("a")
            assert await rig.output_of(backend, "docker ps -q && echo works") == "works"
        assert (await engine.containers(), engine.volumes()) == ([], set())
        assert engine.run("network", "ls", "--quiet", "--filter=type=custom") == ""


@pytest.mark.parametrize(("setting", "mtu"), [(None, "1400"), (1300, "1300")])
async def test_inner_containers_get_the_mtu_of_the_runners_network(docker, gateway, setting, mtu):
    namespace = docker.host["network"].rpartition("/")[2]
    subprocess.run(["ip", "-n", namespace, "link", "set", "eth0", "mtu", "1400"], check=True)
    docker.configure(**({"dind_mtu": setting} if setting else {}))
    job = f"{IMPORT} >/dev/null; docker run --rm base /bin/busybox cat /sys/class/net/eth0/mtu"
    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        assert (await docker.output_of(backend, job)).splitlines()[-1] == mtu
