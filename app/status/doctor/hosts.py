"""Checks of this machine and of each host: paths, the job user, and engines that must answer."""

import asyncio
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from app.backends.process import home_path_notices, sharing_notices
from app.model.host import HostState
from app.planner.limits.disks import disk_shortages
from app.scaler.hosts.backend import HostConfig
from app.scaler.hosts.hosts import Hosts
from app.settings import DockerHost, Host, ProcessHost, Settings
from app.status.doctor.finding import Finding
from app.status.doctor.machine import INSTALL_ID, MachineChecks, unwritable
from app.status.doctor.ssh import ChecksOverSsh
from app.status.problem import as_sentence
from app.status.wording import describe, next_step

_FIXES = {
    "process": "Correct it under [hosts.{name}] in the config file, or on {machine}.",
    "docker": "Check that the engine runs, that this user may use it, and hosts.{name}.url.",
    "kubernetes": "Check the cluster's credentials, hosts.{name}.namespace, and the Role there.",
}


async def examine(
    settings: Settings, states: Mapping[str, HostState], watched: Hosts | None = None
) -> list[Finding]:
    """With `watched`, a daemon is watching each host's state, disk and adopted runners."""
    asked = (_host(settings, n, states.get(n) or HostState(), watched) for n in settings.hosts)
    sharing = [
        Finding("isolation", "problem", notice.summary, notice.next_step, f"{notice.key}:{host}")
        for host, notice in sharing_notices(settings)
    ]
    return [*_own_paths(settings), *sharing, *chain.from_iterable(await asyncio.gather(*asked))]


def fix_for(name: str, host: Host) -> str:
    """For a host that does not answer."""
    return _FIXES[host.backend].format(name=name, machine=host.ssh or "this machine")


async def ask(settings: Settings) -> dict[str, HostState]:
    configs = (HostConfig.of(name, settings, INSTALL_ID) for name in settings.hosts)
    states = await asyncio.gather(*(_checks(each.host).state(each) for each in configs))
    return dict(zip(settings.hosts, states, strict=True))


async def _host(
    settings: Settings, name: str, state: HostState, watched: Hosts | None
) -> list[Finding]:
    host, alone = settings.hosts[name], watched is None
    runs_jobs = any(name in settings.hosts_of(pool) for pool in settings.pools.values())
    config = HostConfig.of(name, settings, INSTALL_ID)
    found = await _checks(host, watched).examine(config, runs_jobs, alone)
    if alone and runs_jobs:
        found += [
            Finding(f"host {name}", "problem", f"{describe(reason)}.", next_step(reason))
            for reason in disk_shortages(name, host.min_free_disk, state.report)
        ]
    if isinstance(host, DockerHost):
        found += _engine_socket(name, host)
    if any(each.level == "problem" for each in found):
        return found
    if isinstance(host, ProcessHost) and runs_jobs:
        found.append(_trust(name, host))
        for notice in home_path_notices(name, settings) if host.is_local else ():
            found.append(Finding(f"host {name}", "note", notice.summary, notice.next_step))
    standing = _standing(name, host, state)
    return [standing, *found] if alone or not standing.is_fault else found


def _checks(host: Host, watched: Hosts | None = None) -> MachineChecks:
    return ChecksOverSsh(watched) if host.ssh else MachineChecks()


def _standing(name: str, host: Host, state: HostState) -> Finding:
    check, backend = f"host {name}", host.backend
    blocked = state.report.blocked
    # A cluster that blocks may be refusing our Role. An engine has only run out of something.
    if trouble := state.problem or (backend == "kubernetes" and blocked):
        return Finding(check, "problem", as_sentence(trouble), fix_for(name, host))
    if blocked:
        return Finding(check, "warning", as_sentence(blocked), "Launches resume once that is over.")
    if state.drained:
        return Finding(check, "note", "It is drained.", f"Run `stablehand hosts resume {name}`.")
    if state.report.preparing:
        return Finding(check, "note", f"It is not ready yet: {as_sentence(state.report.preparing)}")
    platform = state.report.platform
    return Finding(check, "ok", f"A {backend} host, for {platform.os} on {platform.arch}.")


def _own_paths(settings: Settings) -> Iterator[Finding]:
    findings = list(unwritable("paths", settings.state_dir))
    for path in settings.secret_paths:
        if _is_open_to_all(path):
            detail = f"Every user of this machine has access to {path}."
            findings.append(Finding("paths", "warning", detail, f"Run `chmod o= {path}`."))
    yield from findings or [Finding("paths", "ok", f"State is private, in {settings.state_dir}.")]


def _is_open_to_all(path: Path) -> bool:
    try:
        can_enter = all(folder.stat().st_mode & 0o001 for folder in path.parents)
        return can_enter and bool(path.stat().st_mode & 0o007)
    except OSError:
        return False


def _trust(name: str, host: ProcessHost) -> Finding:
    if host.job_group:
        detail = f"Each runner has a user of {host.run_as} to itself, who reaches no secret."
        return Finding(f"host {name}", "ok", detail)
    fix = "Run `stablehand hosts users`, and set `run_as` to that group."
    if host.run_as:
        detail = f"All jobs run as {host.run_as}, who reaches no secret, but can change other jobs."
        return Finding(f"host {name}", "note", detail, fix)
    detail = "Jobs run as the daemon's user, and can read the App's key."
    if host.ssh:
        detail = f"Jobs run as the user of {host.ssh}, and can tamper with its agent."
    return Finding(f"host {name}", "note", detail, fix)


def _engine_socket(name: str, host: DockerHost) -> Iterator[Finding]:
    for volume in host.volumes:
        if volume.partition(":")[0].endswith(("docker.sock", "podman.sock")):
            detail = f"Jobs get the engine's socket ({volume}), and so control of its machine."
            yield Finding(f"host {name}", "note", detail, "Remove it from `volumes`.")
