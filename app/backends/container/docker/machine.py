"""Measures the machine that an engine runs on, as far as the daemon can see it."""

import os
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

import psutil

from app.backends.base import BackendContext
from app.backends.container.docker.engine import EngineFacts
from app.backends.machine import Meter
from app.backends.machine.disks import DiskUse, Folder
from app.backends.machine.measuring import measured
from app.backends.process.foreign import ForeignJobs
from app.model.host import HostReport, Reading
from app.settings.hosts import DockerHost

CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
CONTAINERD_ROOT = Path("/var/lib/containerd")


class EngineMachine:
    """This is a remote machine, which is known only through its engine."""

    async def report(self, engine: EngineFacts) -> HostReport:
        reading = Reading(cores=engine.cores, memory_bytes=engine.memory_bytes)
        return HostReport(engine.platform, reading)

    async def booted_at(self) -> float | None:
        return None


class LocalMachine(EngineMachine):
    def __init__(self, context: BackendContext) -> None:
        self._context = context
        self._meter = Meter(jobs_share_our_cgroup=False)
        self._foreign_jobs = ForeignJobs(context)

    async def report(self, engine: EngineFacts) -> HostReport:
        """Take cores and memory from the engine, which may be in a virtual machine."""
        host = cast(DockerHost, self._context.config.host)
        reading = await self._meter.read(engine_folders(engine, host.volumes))
        reading = replace(reading, cores=engine.cores, memory_bytes=engine.memory_bytes)
        return HostReport(engine.platform, reading, await self._foreign_jobs.count())

    async def booted_at(self) -> float | None:
        return measured(psutil.boot_time)


def engine_folders(engine: EngineFacts, volumes: Iterable[str]) -> Iterator[Folder]:
    """Yield the folders that containers write to and the daemon can see. This function blocks."""
    own = [engine.data_dir, *([_containerd_root()] if engine.images_in_containerd else [])]
    seen = [folder for folder in own if os.access(folder, os.F_OK)]
    yield from ((folder, DiskUse.ENGINE) for folder in seen)
    for volume in volumes:
        source, _, rest = volume.partition(":")
        is_writable = "ro" not in rest.partition(":")[2].split(",")
        if source.startswith("/") and is_writable and os.path.isdir(source):  # noqa: PTH112
            yield Path(source), DiskUse.SHARED


def _containerd_root() -> Path:
    try:
        return Path(tomllib.loads(CONTAINERD_CONFIG.read_text("utf-8"))["root"])
    except (OSError, ValueError, KeyError):
        return CONTAINERD_ROOT
