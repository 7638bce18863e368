"""Checks of this machine and of each host: paths, the job user, and engines that must answer."""

import asyncio
import grp
import os
import pwd
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from app.backends.machine import this_platform
from app.backends.process import job_user_problems
from app.backends.process.adoption import read_folders
from app.backends.registry import open_backend
from app.model.host import HostReport, HostState
from app.model.units import counted, size_text
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import DockerHost, Host, ProcessHost, Settings
from app.status.doctor.finding import Finding
from app.status.problem import as_sentence

_ROOT_GROUPS = {"docker", "lxd"}  # a member can mount any folder into a container
_FIXES = {
    "process": "Correct it under [hosts.{name}] in the config file, or on this machine.",
    "docker": "Check that the engine runs, that this user may use it, and hosts.{name}.url.",
    "kubernetes": "Check the cluster's credentials, hosts.{name}.namespace, and the Role there.",
}


async def examine(
    settings: Settings, states: Mapping[str, HostState], alone: bool
) -> list[Finding]:
    """Unless `alone`, a daemon is watching each host's state, disk and adopted runners."""
    findings = list(_own_paths(settings))
    for name, host in settings.hosts.items():
        found = []
        if isinstance(host, ProcessHost):
            found += await _process_host(settings, name, host, alone)
        elif isinstance(host, DockerHost):
            found += _engine_socket(name, host)
        standing = _standing(name, host, states.get(name) or HostState())
        if (alone or not standing.is_fault) and all(each.level != "problem" for each in found):
            found.insert(0, standing)
        findings += found
    return findings


def fix_for(name: str, host: Host) -> str:
    """For a host that does not answer."""
    return _FIXES[host.backend].format(name=name)


async def ask(settings: Settings) -> dict[str, HostState]:
    states = await asyncio.gather(*(_state(settings, name) for name in settings.hosts))
    return dict(zip(settings.hosts, states, strict=True))


async def _state(settings: Settings, name: str) -> HostState:
    if isinstance(settings.hosts[name], ProcessHost):
        return HostState(HostReport(this_platform()))
    # Under an id of its own, a backend sees and touches none of the daemon's runners.
    config = HostConfig.of(name, settings, "doctor")
    try:
        async with open_backend(config) as backend:
            report = await backend.report()
    except BackendError as error:
        return HostState(problem=str(error))
    return HostState(HostReport(report.platform, blocked=report.blocked))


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
    findings = list(_unwritable("paths", settings.state_dir))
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


async def _process_host(
    settings: Settings, name: str, host: ProcessHost, alone: bool
) -> list[Finding]:
    findings = await asyncio.to_thread(lambda: list(_adopted(name, host))) if alone else []
    if any(name in settings.hosts_of(pool) for pool in settings.pools.values()):
        findings += await unfit_for_jobs(settings, name, host) or [_trust(name, host)]
        findings += _short_of_disk(name, host) if alone else []
    return findings


def _trust(name: str, host: ProcessHost) -> Finding:
    if host.run_as:
        return Finding(f"host {name}", "ok", f"Jobs run as {host.run_as}, who reaches no secret.")
    detail = "Jobs run as the daemon's user, and can read the App's key."
    return Finding(f"host {name}", "note", detail, "Set `run_as` to a separate user.")


async def unfit_for_jobs(settings: Settings, name: str, host: ProcessHost) -> list[Finding]:
    """Why jobs cannot run here, or would not be kept from the secrets."""
    check = f"host {name}"
    findings = _unwritable(check, host.root)
    if not host.run_as:
        return findings
    for problem in await job_user_problems(HostConfig.of(name, settings, "").secrets, host):
        detail, _, fix = problem.rpartition("; ")
        fix = fix[0].upper() + fix[1:] if detail else "Create that user, or name another."
        findings.append(Finding(check, "problem", as_sentence(detail or problem), fix))
    for group in sorted(_groups_of(host.run_as) & _ROOT_GROUPS):
        detail = f"{host.run_as} is in the {group} group, so jobs can read any file as root."
        fix = f"Run `sudo gpasswd -d {host.run_as} {group}`."
        findings.append(Finding(check, "problem", detail, fix))
    return findings


def _groups_of(user: str) -> set[str]:
    try:
        ids = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except KeyError:
        return set()
    return {group.gr_name for group in grp.getgrall() if group.gr_gid in ids}


def _adopted(name: str, host: ProcessHost) -> Iterator[Finding]:
    runners, problems = read_folders(host.runner_dirs)
    if runners:
        yield Finding(f"host {name}", "ok", f"It adopts {counted(len(runners), 'runner')}.")
    for problem in problems:
        fix = f"Correct hosts.{name}.runner_dirs, or let the daemon's user read that folder."
        yield Finding(f"host {name}", "warning", as_sentence(problem), fix)


def _engine_socket(name: str, host: DockerHost) -> Iterator[Finding]:
    for volume in host.volumes:
        if volume.partition(":")[0].endswith(("docker.sock", "podman.sock")):
            detail = f"Jobs get the engine's socket ({volume}), and so control of its machine."
            yield Finding(f"host {name}", "note", detail, "Remove it from `volumes`.")


def _unwritable(check: str, folder: Path) -> list[Finding]:
    nearest = _nearest(folder)
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return []
    fix = f"Run `sudo install -d -o {pwd.getpwuid(os.geteuid()).pw_name} {folder}`."
    return [Finding(check, "problem", f"The daemon cannot write to {folder}.", fix)]


def _short_of_disk(name: str, host: ProcessHost) -> list[Finding]:
    free = shutil.disk_usage(_nearest(host.root)).free
    if free >= host.min_free_disk:
        return []
    detail = f"{host.root} has {size_text(free)} free, below {size_text(host.min_free_disk)}."
    fix = f"Free some space, or lower hosts.{name}.min_free_disk."
    return [Finding(f"host {name}", "problem", detail, fix)]


def _nearest(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
