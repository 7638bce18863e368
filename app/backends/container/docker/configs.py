"""Builds the configs of the containers that the engine creates. This module does no I/O."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from app.backends.container.docker.engine import EngineFacts
from app.backends.container.launch import GUARD_DIR, LISTENER, RUNNER_ROOT, STOP_GRACE
from app.backends.downloads import TICKET, TICKET_VARIABLE
from app.backends.machine.victim import STEP_SCORE_VARIABLE, oom_score_adj
from app.model.size import JobSize
from app.model.spec import Build
from app.settings.hosts.docker import DIND_DATA, DockerHost

Config = dict[str, Any]

GPU_LABEL = "stablehand.gpu"
CACHE_LABEL = "stablehand.cache"
SIDECAR_LABEL = "stablehand.sidecar"
REFUSAL = f"{GUARD_DIR}/refusal"
RECEIPT = f"{GUARD_DIR}/receipt"
_EXTERNALS = f"{RUNNER_ROOT}/externals"
# The download cache's socket is inside `externals`, which a `container:` job also gets.
DOWNLOADS_DIR = f"{_EXTERNALS}/stablehand/run"

_WORK_DIR = f"{RUNNER_ROOT}/_work"
_SOCKET_DIR = "/run/dind"
_STEP_SCORE = f"{STEP_SCORE_VARIABLE}="
_DOCKER_GID = "123"  # This is the id of the docker group in the official image.
_AWAIT_DIND = "until docker info >/dev/null 2>&1; do sleep 0.2; done"
# A kept Docker folder is cleared of everything but its images and its build cache.
_CLEAR_DIND = (
    "{ docker rm --force --volumes $(docker ps --all --quiet); docker network prune --force;"
    " docker volume rm $(docker volume ls --quiet); } >/dev/null 2>&1"
)

# The inner Docker daemon gets the MTU of the runner's network. Larger packets would be dropped, and
# downloads would hang.
_READ_MTU = 'mtu=$(cat /sys/class/net/eth0/mtu 2>/dev/null) && [ "$mtu" -lt 1500 ] || mtu='
# `--mtu` applies only to the default network. Docker 24 added an option for the networks that a job
# creates.
_MTU_OPTIONS = (
    'if [ -n "$mtu" ]; then set -- --mtu="$mtu"; '
    "case $(dockerd --help) in *--default-network-opt*) "
    'set -- "$@" --default-network-opt=bridge=com.docker.network.driver.mtu="$mtu" ;; esac; fi'
)

_CONNECT = (
    "require('net').connect('/downloads/socket', () => process.exit()).on('error', error => {"
    ' console.log("a container cannot reach the cache\'s socket (" + error.code + ")");'
    " process.exit(1) })"
)
# Some of a runner's Nodes are built for Alpine, and run nowhere else.
_FIND_NODE = f"""
for node in {_EXTERNALS}/node*/bin/node ''; do "$node" --version >/dev/null 2>&1 && break; done
[ -n "$node" ] || {{ echo 'there is no Node in {_EXTERNALS}'; exit 1; }}
"""
# The file `whole` is written last, so a copy that was cut short is made again.
_WRAP = f"""{_FIND_NODE}
set -e
"$node" -e {shlex.quote(_CONNECT)}
[ ! -e /wrapped/stablehand/whole ] || exit 0
rm -rf /wrapped/*
cp -a {_EXTERNALS}/. /wrapped
sh {GUARD_DIR}/wrap.sh /wrapped
sync -f /wrapped || sync
touch /wrapped/stablehand/whole
"""


def runner_config(host: DockerHost, build: Build, image: str, env: Mapping[str, str]) -> Config:
    config: Config = {
        "Image": image,
        "Entrypoint": list(LISTENER[:1]),
        "Cmd": list(LISTENER[1:]),
        "WorkingDir": RUNNER_ROOT,
        "Env": _assignments(env),
        "Labels": {},
        "StopTimeout": STOP_GRACE,
        "HostConfig": {**_common(host, build), "Init": True, "Binds": list(host.volumes)},
    }
    if host.network:
        config["HostConfig"]["NetworkMode"] = host.network
    if host.dind:
        _await_dind(config, keeps_images=DIND_DATA in host.caches)
    return config


def _await_dind(config: Config, keeps_images: bool) -> None:
    """Make the runner wait for its Docker daemon, and share its folders with that daemon.

    A `container:` job mounts the runner's folders by their paths.
    """
    steps = [_AWAIT_DIND, *([_CLEAR_DIND] if keeps_images else []), f"exec {shlex.join(LISTENER)}"]
    config["Entrypoint"] = ["/bin/sh", "-c"]
    config["Cmd"] = ["; ".join(steps)]
    config["Env"].append(f"DOCKER_HOST=unix://{_SOCKET_DIR}/docker.sock")
    config["Volumes"] = {path: {} for path in (_WORK_DIR, _EXTERNALS, _SOCKET_DIR)}
    config["HostConfig"]["GroupAdd"] = [_DOCKER_GID]


def dind_config(host: DockerHost, build: Build, runner_id: str, env: Mapping[str, str]) -> Config:
    """Configure a runner's Docker daemon.

    The daemon joins the runner's network, because jobs expect service containers at localhost.
    """
    # Naming `dockerd` keeps the image from also listening on TCP.
    dockerd = ["dockerd-entrypoint.sh", "dockerd", f"--group={_DOCKER_GID}"]
    dockerd += [f"--host=unix://{folder}/docker.sock" for folder in (_SOCKET_DIR, "/var/run")]
    if host.registry_mirror:
        dockerd.append(f"--registry-mirror={host.registry_mirror}")
    mtu = f"mtu={host.dind_mtu}" if host.dind_mtu else _READ_MTU
    start = f'chmod 777 {_WORK_DIR} && exec {shlex.join(dockerd)} "$@"'
    return {
        "Image": host.dind_image,
        "Entrypoint": ["/bin/sh", "-c"],
        "Cmd": [f"{mtu}; {_MTU_OPTIONS}; {start}"],
        "Env": _assignments(env),
        "Labels": {SIDECAR_LABEL: "dind"},
        # An overlay file system cannot be stacked on the container's own overlay.
        "Volumes": {DIND_DATA: {}},
        "HostConfig": {
            **_common(host, build),
            "Privileged": True,
            "NetworkMode": f"container:{runner_id}",
            "VolumesFrom": [runner_id],
            "Binds": [],
        },
    }


def copier_config(host: DockerHost, image: str, volumes: Mapping[str, str]) -> Config:
    """Configure a container that copies each volume to its target, with owners and attributes."""
    binds, steps = list(host.volumes), []
    for number, (source, target) in enumerate(volumes.items()):
        binds += [f"{source}:/from/{number}:ro", f"{target}:/to/{number}"]
        steps.append(f"cp -a /from/{number}/. /to/{number}")
    return {
        "Image": image,
        "User": "0",
        "Entrypoint": ["/bin/sh", "-c"],
        "Cmd": [" && ".join(steps)],
        "Labels": {SIDECAR_LABEL: "copier"},
        # A Docker daemon's layers have attributes that only a privileged process can see.
        "HostConfig": {
            "NetworkMode": "none",
            "Binds": binds,
            "Privileged": DIND_DATA in host.caches,
        },
    }


def wrapper_config(host: DockerHost, image: str, volume: str, public: Path) -> Config:
    """Configure a container that connects to the download cache, and then fills `volume`."""
    return {
        "Image": image,
        "User": "0",
        "Entrypoint": ["/bin/sh", "-c"],
        "Cmd": [_WRAP],
        "HostConfig": {
            **_common(host, Build()),
            "NetworkMode": "none",
            "Binds": [*host.volumes, f"{volume}:/wrapped"],
            "Mounts": [_existing_folder(public, "/downloads")],
        },
    }


def node_config(host: DockerHost, image: str, script: str) -> Config:
    """Configure a container that runs `script` as an action whose ticket is in `GUARD_DIR`."""
    return {
        "Image": image,
        "Entrypoint": ["/bin/sh", "-c"],
        "Cmd": [f'{_FIND_NODE}"$node" -e {shlex.quote(script)}'],
        "Env": [f"{TICKET_VARIABLE}={GUARD_DIR}/{TICKET}"],
        "HostConfig": {**_common(host, Build()), "NetworkMode": "none", "Binds": [*host.volumes]},
    }


def give_downloads(config: Config, volume: str, public: Path) -> None:
    config.get("Volumes", {}).pop(_EXTERNALS, None)
    config["HostConfig"]["Binds"].append(f"{volume}:{_EXTERNALS}:ro")
    config["HostConfig"]["Mounts"] = [_existing_folder(public, DOWNLOADS_DIR)]


def ticket_path(host: DockerHost) -> str:
    """A `container:` job needs `dind`, and finds the ticket only in `_work`."""
    return f"{_WORK_DIR if host.dind else GUARD_DIR}/{TICKET}"


def _existing_folder(source: Path, target: str) -> Config:
    """With `Binds`, an engine that does not see the daemon's files would create the folder."""
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": True}


def _assignments(env: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in env.items()]


def _common(host: DockerHost, build: Build) -> Config:
    limits = {
        "NanoCpus": round((build.cpus or 0) * 1e9),
        "Memory": build.memory,
        # Without this, the container may swap as much again as its memory limit.
        "MemorySwap": build.memory,
        "ShmSize": host.shm_size,
    }
    readable_log = {"LogConfig": {"Type": "json-file"}}
    return {name: limit for name, limit in limits.items() if limit} | readable_log


def give_size(config: Config, host: DockerHost, size: JobSize | None, engine: EngineFacts) -> None:
    """Apply a job's size, which limits nothing but decides who yields when the machine is short."""
    if engine.limits_processes:
        config["HostConfig"]["PidsLimit"] = host.max_processes
    if size and engine.shares_cpus:
        config["HostConfig"]["CpuShares"] = cpu_shares(size)
    if size and size.memory_bytes:
        score = oom_score_adj(size.memory_bytes, engine.memory_bytes)
        config["HostConfig"]["OomScoreAdj"] = score
        config["Env"] = [each for each in config["Env"] if not each.startswith(_STEP_SCORE)]
        config["Env"].append(f"{_STEP_SCORE}{score}")


def cpu_shares(size: JobSize) -> int:
    return min(max(2, round(1024 * size.cpu_weight)), 2**18)  # The kernel accepts only this range.


def give_gpus(config: Config, gpus: Sequence[str], podman: bool) -> None:
    config["Labels"][GPU_LABEL] = " ".join(gpus)
    if podman:  # Podman accepts a device request, but ignores it.
        config["HostConfig"]["Devices"] = [{"PathOnHost": f"nvidia.com/gpu={gpu}"} for gpu in gpus]
    else:
        request = {"Driver": "nvidia", "DeviceIDs": list(gpus), "Capabilities": [["gpu"]]}
        config["HostConfig"]["DeviceRequests"] = [request]
