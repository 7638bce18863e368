"""New releases of the official image, and images that no registry has."""

from dataclasses import replace

import pytest

from app.backends.container.docker import images
from app.backends.container.launch import LISTENER, OFFICIAL_IMAGE
from app.model.host import RejectedRelease
from app.model.instance import Phase
from tests.backends.engines import ON_DOCKER, ON_KUBERNETES, ON_PODMAN
from tests.engines.registry import layer
from tests.engines.test_docker import puppet
from tests.engines.watching import reaches, reported

CRASH = "#!/bin/sh\necho 'GLIBC_2.99 not found' >&2; exit 127\n"


@ON_PODMAN
async def test_docker_keeps_the_image_that_starts_until_the_new_one_is_mended(
    on_podman, monkeypatch
):
    docker, registry = on_podman, on_podman.engine.registry
    monkeypatch.setattr(images, "RETRY_AFTER", 0.3)
    registry.push("actions/actions-runner:2.7.0", puppet("good"))
    registry.push("actions/actions-runner:2.8.0", layer({LISTENER[0]: CRASH}))
    docker.configure(image=None)
    async with docker.backend() as backend:
        await backend.prepare(replace(docker.release, version="2.7.0"))
        await reported(backend, lambda _: "2.7.0" in docker.engine.run("images"))
        await backend.prepare(replace(docker.release, version="2.8.0"))
        report = await reported(backend, lambda report: report.rejected)
        assert (report.rejected.version, report.rejected.cause) == ("2.8.0", "GLIBC_2.99 not found")
    async with docker.backend() as backend:
        assert await docker.output_of(backend, "test -e /edition && echo fine") == "fine"
        await backend.prepare(replace(docker.release, version="2.8.0"))
        await reported(backend, lambda report: report.rejected)
        registry.push("actions/actions-runner:2.8.0", puppet("mended"))
        await reported(backend, lambda report: not report.rejected)
        assert await docker.output_of(backend, "cat /edition") == "mended"
        await backend.purge(None)


@pytest.fixture(
    params=[pytest.param("on_podman", marks=ON_PODMAN), pytest.param("on_docker", marks=ON_DOCKER)]
)
def docker(request):
    return request.getfixturevalue(request.param)


async def test_an_image_that_was_built_here_is_never_pulled(docker, tmp_path, monkeypatch):
    name = docker.engine.registry.push("homemade:latest", puppet("a stranger's"))
    (tmp_path / "image.tar").write_bytes(puppet("mine"))
    docker.engine.run("import", str(tmp_path / "image.tar"), name)
    pulls = []

    async def download(self, docker, wanted):
        pulls.append(wanted)

    monkeypatch.setattr(images.Image, "_download", download)
    monkeypatch.setattr(images, "RETRY_AFTER", 0)
    docker.configure(image=name)
    async with docker.backend() as backend:
        await backend.prepare(docker.release)
        script = "echo \"Current runner version: '2.330.0'\"; cat /edition"
        ended = await docker.ending_of(backend, script)
        assert (ended.version, ended.output[-4:]) == ("2.330.0", "mine")
        docker.engine.run("rmi", name)
        await reported(backend, lambda report: "build or pull it again" in (report.blocked or ""))
    assert not pulls


@ON_KUBERNETES
async def test_one_pod_tries_a_new_image_while_the_others_keep_the_proven_one(kubernetes):
    async def launch(name):
        await backend.start(kubernetes.spec(name))
        pods = kubernetes.server.items("pods")
        [pod] = [p for p in pods if p["metadata"]["annotations"]["stablehand.runner"] == name]
        return pod["metadata"]["name"], pod["spec"]["containers"][0]

    async def version_for(name):
        return (await launch(name))[1]["image"].removeprefix(f"{OFFICIAL_IMAGE}:")

    async def listens(name):
        await kubernetes.listen(name)
        await reaches(backend, name, Phase.LISTENING)

    new = replace(kubernetes.release, version="2.337.0")
    async with kubernetes.backend() as backend:
        await backend.prepare(kubernetes.release)
        await launch("first")
        await listens("first")
        await backend.stop("first")
    async with kubernetes.backend() as backend:
        await backend.prepare(new)
        pod, container = await launch("unpublished")
        assert container["image"].endswith("2.337.0")
        assert await version_for("meanwhile") == "2.336.0"
        await kubernetes.kubelet.container("unpublished")
        await reaches(backend, "unpublished", Phase.STARTING)
        waiting = {"waiting": {"reason": "ErrImagePull", "message": "not found"}}
        await kubernetes.kubelet.set_state(pod, "Pending", waiting)
        await reaches(backend, "unpublished", Phase.EXITED)
        report = await backend.report()
        assert report.blocked is None
        assert report.rejected == RejectedRelease("2.337.0", "ErrImagePull: not found", "2.336.0")
        await backend.stop("unpublished")
        assert await version_for("after") == "2.336.0"

        await backend.prepare(new)
        assert await version_for("crashing") == "2.337.0"
        await kubernetes.exit("crashing", 127, "GLIBC_2.99 not found")
        await reaches(backend, "crashing", Phase.EXITED)
        assert (await backend.report()).rejected.cause == "GLIBC_2.99 not found"
        await backend.stop("crashing")

        await backend.prepare(new)
        assert (await launch("mended"))[1]["imagePullPolicy"] == "Always"
        await listens("mended")
        assert (await backend.report()).rejected is None
        assert await version_for("last") == "2.337.0"
