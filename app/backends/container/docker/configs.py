"""What the engine is asked to create. No I/O."""

import io
import shlex
import tarfile
from collections.abc import Mapping
from typing import Any

from app.backends.container.launch import GUARD_DIR, LISTENER, RUNNER_ROOT, STOP_GRACE
from app.settings.hosts import DockerHost

Config = dict[str, Any]

GPU_LABEL = "stablehand.gpu"
SIDECAR_LABEL = "stablehand.sidecar"

_WORK_DIR = f"{RUNNER_ROOT}/_work"
_SOCKET_DIR = "/run/dind"
_DOCKER_GID = "123"  # as in the official image


def runner_config(
    host: DockerHost, image: str, env: Mapping[str, str], labels: Mapping[str, str]
) -> Config:
    config: Config = {
        "Image": image,
        "Entrypoint": list(LISTENER[:1]),
        "Cmd": list(LISTENER[1:]),
        "WorkingDir": RUNNER_ROOT,
        "Env": [f"{name}={value}" for name, value in env.items()],
        "Labels": dict(labels),
        "StopTimeout": STOP_GRACE,
        "HostConfig": {**_common(host), "Init": True, "Binds": list(host.volumes)},
    }
    if host.network:
        config["HostConfig"]["NetworkMode"] = host.network
    if host.dind:
        _await_dind(config)
    return config


def _await_dind(config: Config) -> None:
    """A `container:` job mounts the runner's folders by path, so its daemon shares them."""
    wait = "until docker info >/dev/null 2>&1; do sleep 1; done"
    config["Entrypoint"] = ["/bin/sh", "-c"]
    config["Cmd"] = [f"{wait}; exec {shlex.join(LISTENER)}"]
    config["Env"].append(f"DOCKER_HOST=unix://{_SOCKET_DIR}/docker.sock")
    config["Volumes"] = {path: {} for path in (_WORK_DIR, f"{RUNNER_ROOT}/externals", _SOCKET_DIR)}
    config["HostConfig"]["GroupAdd"] = [_DOCKER_GID]


def dind_config(host: DockerHost, runner_id: str, labels: Mapping[str, str]) -> Config:
    """On the runner's network, where service containers are expected at localhost."""
    # Naming `dockerd` keeps the image from also listening on TCP.
    dockerd = (
        f"dockerd-entrypoint.sh dockerd --group={_DOCKER_GID}"
        f" --host=unix://{_SOCKET_DIR}/docker.sock --host=unix:///var/run/docker.sock"
    )
    return {
        "Image": host.dind_image,
        "Entrypoint": ["/bin/sh", "-c"],
        "Cmd": [f"chmod 777 {_WORK_DIR} && exec {dockerd}"],
        "Labels": {**labels, SIDECAR_LABEL: "dind"},
        "HostConfig": {
            **_common(host),
            "Privileged": True,
            "NetworkMode": f"container:{runner_id}",
            "VolumesFrom": [runner_id],
        },
    }


def _common(host: DockerHost) -> Config:
    limits = {
        "NanoCpus": round((host.cpus or 0) * 1e9),
        "Memory": host.memory,
        "MemorySwap": host.memory,  # or else it may swap as much again
        "ShmSize": host.shm_size,
    }
    readable_log = {"LogConfig": {"Type": "json-file"}}
    return {name: limit for name, limit in limits.items() if limit} | readable_log


def give_gpu(config: Config, gpu: str, podman: bool) -> None:
    config["Labels"][GPU_LABEL] = gpu
    if podman:  # which accepts a device request, and ignores it
        config["HostConfig"]["Devices"] = [{"PathOnHost": f"nvidia.com/gpu={gpu}"}]
    else:
        request = {"Driver": "nvidia", "DeviceIDs": [gpu], "Capabilities": [["gpu"]]}
        config["HostConfig"]["DeviceRequests"] = [request]


def guard_archive(scripts: Mapping[str, str]) -> bytes:
    """To unpack at `/`. Root owns it, and nobody may write to it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        folder = tarfile.TarInfo(GUARD_DIR.lstrip("/"))
        folder.type, folder.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(folder)
        for name, text in scripts.items():
            content = text.encode()
            member = tarfile.TarInfo(f"{folder.name}/{name}")
            member.size, member.mode = len(content), 0o555
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
