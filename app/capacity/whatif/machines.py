"""Works out the platform and the size that a replay assumes for each host."""

import math
import os
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

from app.backends.machine import this_platform
from app.backends.machine.meter import total_memory
from app.model.host import MACOS_PLACES, HostReport, HostState, Platform, Reading
from app.model.labels import Labels, folded
from app.settings import Settings
from app.settings.hosts import VmHost


class NewMachine(NamedTuple):
    """A machine that the user does not have yet, and that a replay adds to the fleet."""

    name: str
    changes: dict[str, Any]  # These changes add the machine to the settings.
    state: HostState  # The machine would report this state.


def new_machine(settings: Settings, cores: int, memory: int, labels: Labels) -> NewMachine:
    name = next(x for n in count(1) if (x := f"machine-{n}") not in settings.hosts)
    changes = {f"hosts.{name}.backend": "process", f"hosts.{name}.labels": list(labels)}
    platform = _by_labels(labels, this_platform())
    report = HostReport(platform, Reading(cores=cores, memory_bytes=memory))
    return NewMachine(name, changes, HostState(report, heartbeat_at=math.inf))


def host_reports(settings: Settings, heard: Mapping[str, HostState]) -> dict[str, HostReport]:
    """Return each host's platform and size with no load, guessing if it has never answered."""
    reports = {}
    for name, host in settings.hosts.items():
        if (state := heard.get(name)) and state.heartbeat_at:
            platform, said = state.report.platform, state.report.reading
            reading = Reading(
                cores=said.cores,
                memory_bytes=said.memory_bytes,
                memory_limit_bytes=said.memory_limit_bytes,
                cpu_limit=said.cpu_limit,
            )
        elif host.is_local:
            platform = host.likely_platform(this_platform())
            reading = Reading(cores=os.cpu_count(), memory_bytes=total_memory())
        else:
            platform = _by_labels(host.labels, host.likely_platform(this_platform()))
            reading = Reading()
        has_macos_guests = isinstance(host, VmHost) and platform.os == "macOS"
        places = MACOS_PLACES if has_macos_guests else None
        reports[name] = HostReport(platform, reading, macos_places=places)
    return reports


def _by_labels(given: Labels, likely: Platform) -> Platform:
    labels = folded(given)
    system = next((name for name in ("Linux", "macOS") if name.lower() in labels), likely.os)
    arch = next((name for name in ("X64", "ARM64", "ARM") if name.lower() in labels), likely.arch)
    return Platform(system, arch)
