import subprocess

import pytest
from pydantic import ValidationError

from app.backends.container.docker.configs import dind_config
from app.settings.hosts import DockerHost
from tests.engines.apiserver import shipped


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"dind": True, "gpus": [0]}, "a `container:` job would get no GPU"),
        ({"ssh": "ci@server", "url": "https://server:2376"}, "a unix:// socket on that machine"),
        ({"registry_mirror": "https://mirror.test"}, "is for `dind`"),
        ({"dind_mtu": 1400}, "is for `dind`"),
        ({"dind": True, "dind_mtu": 14}, "576"),
        ({"caches": ["/var/lib/docker/"]}, "needs `dind`"),
        ({"caches": [".npm"]}, "like ~/.npm"),
        ({"caches": ["$HOME/.npm"]}, "like ~/.npm"),
        ({"caches": ["~/x/../bin"]}, "like ~/.npm"),
        ({"caches": ["/home/runner"]}, "the runner's own files"),
        ({"caches": ["/opt"]}, "the runner's own files"),
        ({"caches": ["~/.cache", "/home/runner/.cache/pip"]}, "already holds"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(given, words):
    with pytest.raises(ValidationError, match=words):
        DockerHost(backend="docker", **given)


def test_a_new_dockerd_is_told_the_mtu_of_the_networks_that_jobs_create(tmp_path):
    """The real dockerd of the other tests is older than that option."""
    stubs = {"dockerd": "echo --default-network-opt", "dockerd-entrypoint.sh": 'echo "$@"'}
    for name, text in (stubs | {"chmod": ""}).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    host = DockerHost(backend="docker", dind=True, dind_mtu=1300)
    in_a_pod = shipped("pod-template.yaml")[0]["spec"]["initContainers"][1]["args"]
    for (script,) in (dind_config(host, host.build, "id", {})["Cmd"], in_a_pod):
        said = subprocess.check_output(["/bin/sh", "-c", script], env={"PATH": tmp_path}, text=True)
        *_, default, created = said.split()
        mtu = int(default.removeprefix("--mtu="))
        assert created == f"--default-network-opt=bridge=com.docker.network.driver.mtu={mtu}"
