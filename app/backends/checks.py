"""Runs the doctor's checks on a host's own machine. A backend may add checks of its own."""

import os
import pkgutil
import pwd
from pathlib import Path

from app.backends.machine.disks import DiskUse, disk_of, nearest
from app.backends.registry import CHECKS, open_backend
from app.model.host import HostReport, HostState
from app.model.problem import CheckResult, Problem, error
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import Host

# What the doctor makes or opens under this separate id touches none of the daemon's runners.
INSTALL_ID = "doctor"


class HostChecks:
    """These checks work for any backend, since they ask only for its report."""

    async def state(self, config: HostConfig) -> HostState:
        try:
            async with open_backend(config) as backend:
                report = await backend.report()
        except BackendError as failure:
            return HostState(problem=str(failure))
        return HostState(HostReport(report.platform, report.reading, blocked=report.blocked))

    async def unfit_for_jobs(self, config: HostConfig) -> list[Problem]:
        """Say why jobs cannot run on the host, or why they could reach the daemon's secrets."""
        return []

    async def commands_for_root(self, config: HostConfig, daemon_user: str) -> list[str]:
        """Return the shell commands with which root can make the host fit for jobs."""
        return []

    async def adoptions(self, config: HostConfig) -> list[CheckResult]:
        """Check the folders of the hand-registered runners that the host adopts."""
        return []

    async def trial(self, config: HostConfig) -> list[CheckResult]:
        """Boot a guest and remove it, if the host has guests. This can take minutes.

        `config` has the daemon's own installation id, by which the daemon's images are found.
        """
        return []


def checks_for(host: Host) -> HostChecks:
    kind: type[HostChecks] = HostChecks
    if host.backend in CHECKS:
        kind = pkgutil.resolve_name(CHECKS[host.backend])
    return kind()


def unwritable(subject: str, folder: Path) -> list[Problem]:
    existing = nearest(folder)
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        return []
    step = f"Run `sudo install -d -o {pwd.getpwuid(os.geteuid()).pw_name} {folder}`."
    if (disk := disk_of(folder, DiskUse.NEEDED)) and disk.read_only:
        step = "Its file system is read-only. Mount it writable, or choose another folder."
    return [error(subject, "unwritable", f"The daemon cannot write to {folder}.", step)]
