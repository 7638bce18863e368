"""Checks of this machine and of each host: paths, the job user, and engines that must answer."""

import asyncio
import grp
import os
import pwd
import shutil
from collections.abc import Iterator
from pathlib import Path

from app.backends.machine import this_platform
from app.backends.process import job_user_problems
from app.backends.process.adoption import read_folders
from app.backends.registry import open_backend
from app.model.host import HostReport, HostState
from app.model.units import counted, size_text
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import DockerHost, ProcessHost, Settings
from app.status.doctor.finding import Finding, Live, as_sentence

_ROOT_GROUPS = {"docker", "lxd"}  # a member can mount any folder into a container
_FIXES = {
    "process": "Correct it under [hosts.{name}] in the config file, or on this machine.",
    "docker": "Check that the engine runs, that this user may use it, and hosts.{name}.url.",
    "kubernetes": "Check the cluster's credentials, hosts.{name}.namespace, and the Role there.",
}


async def examine(
    settings: Settings, live: Live | None
) -> tuple[list[Finding], dict[str, HostState]]:
    asked = (_state(settings, name, live) for name in settings.hosts)
    states = dict(zip(settings.hosts, await asyncio.gather(*asked), strict=True))
    findings = list(_own_paths(settings))
    for name, host in settings.hosts.items():
        found = []
        if isinstance(host, ProcessHost):
            found += await _process_host(settings, name, host)
        elif isinstance(host, DockerHost):
            found += _engine_socket(name, host)
        # The daemon's complaint about a process host repeats what was just found, without the fix.
        if not isinstance(host, ProcessHost) or all(each.level != "problem" for each in found):
            found.insert(0, _standing(name, host.backend, states[name]))
        findings += found
    return findings, states


async def _state(settings: Settings, name: str, live: Live | None) -> HostState:
    if live:
        return live.hosts.get(name, HostState())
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


def _standing(name: str, backend: str, state: HostState) -> Finding:
    check = f"host {name}"
    blocked = state.report.blocked
    # A cluster that blocks may be refusing our Role. An engine has only run out of something.
    if trouble := state.problem or (backend == "kubernetes" and blocked):
        return Finding(check, "problem", as_sentence(trouble), _FIXES[backend].format(name=name))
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
        if os.access(path, os.F_OK) and path.stat().st_mode & 0o007:
            detail = f"Every user of this machine has access to {path}."
            findings.append(Finding("paths", "warning", detail, f"Run `chmod o= {path}`."))
    yield from findings or [Finding("paths", "ok", f"State is private, in {settings.state_dir}.")]


async def _process_host(settings: Settings, name: str, host: ProcessHost) -> list[Finding]:
    findings = await asyncio.to_thread(lambda: list(_adopted(name, host)))
    if any(name in settings.hosts_of(pool) for pool in settings.pools.values()):
        findings += await unfit_for_jobs(settings, name, host) or [_trust(name, host)]
        findings += _short_of_disk(name, host)
    return findings


def _trust(name: str, host: ProcessHost) -> Finding:
    if host.run_as:
        return Finding(f"host {name}", "ok", f"Jobs run as {host.run_as}, who reaches no secret.")
    detail = "Jobs run as the daemon's user, and can read the App's key."
    return Finding(f"host {name}", "warning", detail, "Set `run_as` to a separate user.")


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
            yield Finding(f"host {name}", "warning", detail, "Remove it from `volumes`.")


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
