"""The doctor's checks of a process host: its `root`, its job users and its adopted runners."""

import asyncio
import grp
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from app.backends.checks import HostChecks, unwritable
from app.backends.machine import Meter, this_platform
from app.backends.process.accounts import job_users
from app.backends.process.adoption import read_folders
from app.backends.process.isolation import job_user_problems
from app.backends.process.job_folders import job_folders
from app.backends.process.provision import commands_for
from app.model.host import HostReport, HostState
from app.model.problem import CheckResult, Passed, Problem, as_sentence, error, warning
from app.model.units import counted
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings import ProcessHost

_ROOT_GROUPS = {"docker", "lxd"}  # A member can mount any folder into a container.


class ProcessChecks(HostChecks):
    async def state(self, config: HostConfig) -> HostState:
        """Measure the machine directly, because opening the backend would create its folders."""
        return HostState(HostReport(this_platform(), await Meter().read(job_folders(config))))

    async def unfit_for_jobs(self, config: HostConfig) -> list[Problem]:
        subject, host = f"host {config.name}", cast(ProcessHost, config.host)
        problems = unwritable(subject, host.root)
        if not host.run_as:
            return problems
        of_users = await job_user_problems(config.secrets, host, config.neighbours.values())
        problems += [replace(each, subject=subject) for each in of_users]
        return problems + await asyncio.to_thread(lambda: list(_as_good_as_root(subject, host)))

    async def commands_for_root(self, config: HostConfig, daemon_user: str) -> list[str]:
        host = cast(ProcessHost, config.host)
        try:
            return await asyncio.to_thread(commands_for, host, host.max_runners, daemon_user)
        except BackendError:  # The group holds somebody else, which `unfit_for_jobs` reports.
            return []

    async def adoptions(self, config: HostConfig) -> list[CheckResult]:
        subject = f"host {config.name}"
        runners, errors = await asyncio.to_thread(read_folders, config.host.adopted_dirs)
        step = f"Correct hosts.{config.name}.runner_dirs, or let the daemon's user read the folder."
        adopted = Passed(subject, f"The host adopts {counted(len(runners), 'runner')}.")
        return [
            *([adopted] if runners else []),
            *(warning(subject, "unadopted", as_sentence(text), step) for text in errors),
        ]


def _as_good_as_root(subject: str, host: ProcessHost) -> Iterator[Problem]:
    try:
        accounts = [user.account for user in job_users(host).members]
    except BackendError:  # `job_user_problems` reports this error.
        return
    for group in (each for each in grp.getgrall() if each.gr_name in _ROOT_GROUPS):
        names = (
            a.pw_name for a in accounts if group.gr_gid in os.getgrouplist(a.pw_name, a.pw_gid)
        )
        if name := next(names, None):
            yield error(
                subject,
                f"root-group:{group.gr_name}",
                f"{name} is in the {group.gr_name} group, so jobs can read any file as root.",
                f"Run `sudo gpasswd -d {name} {group.gr_name}`.",
            )
