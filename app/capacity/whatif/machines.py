"""What a replay takes each host to be."""

import os
from collections.abc import Mapping

import psutil

from app.backends.machine import this_platform
from app.model.host import HostReport, HostState, Platform, Reading
from app.model.labels import folded
from app.settings import Host, KubernetesHost, ProcessHost, Settings


def host_reports(settings: Settings, heard: Mapping[str, HostState]) -> dict[str, HostReport]:
    """What each host has said that it is, or else what it most likely is. None is under load."""
    reports = {}
    for name, host in settings.hosts.items():
        if (state := heard.get(name)) and state.heartbeat_at:
            platform, reading = state.report.platform, state.report.reading
            cores, memory = reading.cores, reading.memory_bytes
        elif host.is_local:
            platform, cores, memory = _likely(host), os.cpu_count(), psutil.virtual_memory().total
        else:
            platform, cores, memory = _labelled(host), None, None
        reports[name] = HostReport(platform, Reading(cores=cores, memory_bytes=memory))
    return reports


def _likely(host: Host) -> Platform:
    if isinstance(host, KubernetesHost):
        return Platform(arch=host.arch)
    return this_platform() if isinstance(host, ProcessHost) else Platform(arch=this_platform().arch)


def _labelled(host: Host) -> Platform:
    """A machine that is yet to be bought can say by its labels what it is."""
    likely, labels = _likely(host), folded(host.labels)
    system = next((name for name in ("Linux", "macOS") if name.lower() in labels), likely.os)
    arch = next((name for name in ("X64", "ARM64", "ARM") if name.lower() in labels), likely.arch)
    return Platform(system, arch)
