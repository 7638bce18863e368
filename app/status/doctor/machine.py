"""The checks that are made on a host's own machine. For another machine, its agent makes them."""

import asyncio
import grp
import os
import pwd
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from app.backends.machine import Meter, this_platform
from app.backends.machine.disks import Use, disk_of, nearest
from app.backends.process import job_user_problems
from app.backends.process.accounts import job_users
from app.backends.process.adoption import read_folders
from app.backends.process.job_folders import job_folders
from app.backends.registry import open_backend
from app.model.host import HostReport, HostState
from app.model.units import counted
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import ProcessHost
from app.status.doctor.finding import Finding
from app.status.problem import as_sentence

INSTALL_ID = "doctor"  # under an id of its own, a backend touches none of the daemon's runners
_ROOT_GROUPS = {"docker", "lxd"}  # a member can mount any folder into a container


class MachineChecks:
    async def state(self, config: HostConfig) -> HostState:
        if isinstance(config.host, ProcessHost):
            return HostState(HostReport(this_platform(), await Meter().read(job_folders(config))))
        try:
            async with open_backend(config) as backend:
                report = await backend.report()
        except BackendError as error:
            return HostState(problem=str(error))
        return HostState(HostReport(report.platform, report.reading, blocked=report.blocked))

    async def examine(self, config: HostConfig, runs_jobs: bool, alone: bool) -> list[Finding]:
        name, host = config.name, config.host
        if not isinstance(host, ProcessHost):
            return []
        findings = await asyncio.to_thread(lambda: list(_adopted(name, host))) if alone else []
        if runs_jobs:
            findings += await unfit_for_jobs(config)
        return findings


async def unfit_for_jobs(config: HostConfig) -> list[Finding]:
    """Why jobs cannot run here, or would not be kept from the secrets."""
    check, host = f"host {config.name}", cast(ProcessHost, config.host)
    findings = unwritable(check, host.root)
    if not host.run_as:
        return findings
    for problem in await job_user_problems(config.secrets, host, config.neighbours.values()):
        detail, _, fix = problem.rpartition("; ")
        fix = f"{fix[0].upper()}{fix[1:]}." if detail else "Create that user, or name another."
        findings.append(Finding(check, "problem", as_sentence(detail or problem), fix))
    return findings + await asyncio.to_thread(lambda: list(_as_good_as_root(check, host)))


def _as_good_as_root(check: str, host: ProcessHost) -> Iterator[Finding]:
    try:
        accounts = [user.account for user in job_users(host).members]
    except BackendError:  # `job_user_problems` has said why.
        return
    for group in (each for each in grp.getgrall() if each.gr_name in _ROOT_GROUPS):
        names = (
            a.pw_name for a in accounts if group.gr_gid in os.getgrouplist(a.pw_name, a.pw_gid)
        )
        if name := next(names, None):
            detail = f"{name} is in the {group.gr_name} group, so jobs can read any file as root."
            yield Finding(
                check, "problem", detail, f"Run `sudo gpasswd -d {name} {group.gr_name}`."
            )


def _adopted(name: str, host: ProcessHost) -> Iterator[Finding]:
    runners, problems = read_folders(host.runner_dirs)
    if runners:
        yield Finding(f"host {name}", "ok", f"It adopts {counted(len(runners), 'runner')}.")
    for problem in problems:
        fix = f"Correct hosts.{name}.runner_dirs, or let the daemon's user read that folder."
        yield Finding(f"host {name}", "warning", as_sentence(problem), fix)


def unwritable(check: str, folder: Path) -> list[Finding]:
    existing = nearest(folder)
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        return []
    fix = f"Run `sudo install -d -o {pwd.getpwuid(os.geteuid()).pw_name} {folder}`."
    if (disk := disk_of(folder, Use.NEEDED)) and disk.read_only:
        fix = "Its file system is read-only. Mount that writable, or choose another folder."
    return [Finding(check, "problem", f"The daemon cannot write to {folder}.", fix)]
