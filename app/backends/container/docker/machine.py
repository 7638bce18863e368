"""The machine that an engine runs on, as far as it can be seen from here."""

import asyncio
import os
import tomllib
from dataclasses import replace
from pathlib import Path

import psutil

from app.backends.base import BackendContext
from app.backends.container.docker.engine import EngineFacts
from app.backends.machine import Meter
from app.backends.machine.measuring import measured
from app.backends.machine.meter import free_disk
from app.backends.process.foreign import ForeignJobs
from app.model.host import HostReport, Reading

CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
CONTAINERD_ROOT = Path("/var/lib/containerd")


class EngineMachine:
    """A remote one, of which only the engine tells."""

    async def report(self, engine: EngineFacts) -> HostReport:
        reading = Reading(cores=engine.cores, memory_bytes=engine.memory_bytes)
        return HostReport(engine.platform, reading)

    async def booted_at(self) -> float | None:
        return None


class LocalMachine(EngineMachine):
    def __init__(self, context: BackendContext) -> None:
        self._meter = Meter(jobs_share_our_cgroup=False)
        self._foreign_jobs = ForeignJobs(context)

    async def report(self, engine: EngineFacts) -> HostReport:
        """An engine in a virtual machine, as on macOS, has its own cores, memory and disk."""
        disk = await asyncio.to_thread(fullest_disk, engine)
        reading = await self._meter.read(disk)
        reading = replace(reading, cores=engine.cores, memory_bytes=engine.memory_bytes)
        return HostReport(engine.platform, reading, await self._foreign_jobs.count())

    async def booted_at(self) -> float | None:
        return measured(psutil.boot_time)


def fullest_disk(engine: EngineFacts) -> Path | None:
    folders = [engine.data_dir, *([_containerd_root()] if engine.images_in_containerd else [])]
    seen = (folder for folder in folders if os.access(folder, os.F_OK))
    return min(seen, key=lambda folder: free_disk(folder) or 0, default=None)


def _containerd_root() -> Path:
    try:
        return Path(tomllib.loads(CONTAINERD_CONFIG.read_text("utf-8"))["root"])
    except (OSError, ValueError, KeyError):
        return CONTAINERD_ROOT
