"""Checks, by acting as each job user, that it can run a runner and cannot reach our secrets."""

import asyncio
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil

from app.backends.machine import this_platform
from app.backends.process.accounts import JobUsers, how_to_make, job_users
from app.backends.process.environment import link_targets
from app.backends.process.layout import LEASES
from app.backends.process.leases import idle_users
from app.backends.process.provision import SHARED_ROOTS
from app.backends.process.user import JobUser, sudo_rule
from app.model.problem import Problem, as_sentence, error
from app.scaler.hosts.backend import BackendError
from app.settings import Host, ProcessHost

PASS_LIFETIME = 600
FAILURE_LIFETIME = 5
SUDO_TIMEOUT = 30
AT_ONCE = 4


async def job_user_problems(
    secrets: Sequence[Path], host: ProcessHost, neighbours: Iterable[Host] = ()
) -> list[Problem]:
    """Say why the users of `run_as` cannot run jobs safely. A host without it has no such users."""
    try:
        return (await Isolation().check(secrets, host, neighbours))[1]
    except BackendError as failure:
        step = "Correct `run_as`, or create the user or group that it names."
        return [error("host", "run-as", as_sentence(str(failure)), step)]


class Isolation:
    """Repeats a user's check when a mode or an owner changes, since each costs lines in sudo's log.

    A user from a group is checked only while it is idle, when no job can interfere.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._facts: object = None
        self._passed: dict[JobUser, float] = {}  # Each pass is good until that time.
        self._problems: list[Problem] = []
        self._retry_at = 0.0

    async def check(
        self,
        secrets: Sequence[Path],
        host: ProcessHost,
        neighbours: Iterable[Host],
        taken: JobUser | None = None,
    ) -> tuple[JobUsers, list[Problem]]:
        """Return the host's users, and the problems of the first that has any.

        `taken` has just been leased, and may have been busy when the others were checked.
        """
        if not host.run_as:
            return job_users(host), []
        async with self._turn:
            users = await asyncio.to_thread(job_users, host, neighbours)
            paths = (*secrets, *_ancestors(host), *_shared_tools(host))
            facts = users, [(path, _ownership(path)) for path in paths]
            if facts != self._facts:
                self._facts, self._passed, self._retry_at = facts, {}, 0
            now = time.monotonic()
            due = tuple(user for user in users.members if now > self._passed.get(user, 0))
            if now >= self._retry_at:
                self._problems = []
                if taken:
                    await self._try([taken] if taken in due else [], secrets, host)
                elif due:
                    unchecked = JobUsers(due, users.are_leased)
                    await self._try(await idle_users(host.root / LEASES, unchecked), secrets, host)
            return users, self._problems

    async def _try(self, users: list[JobUser], secrets: Sequence[Path], host: ProcessHost) -> None:
        for start in range(0, len(users), AT_ONCE):
            batch = users[start : start + AT_ONCE]
            found = await asyncio.gather(*(_problems_of(user, secrets, host) for user in batch))
            if any(found):
                self._problems = next(filter(None, found))
                self._retry_at = time.monotonic() + FAILURE_LIFETIME
                return
            self._passed |= dict.fromkeys(batch, time.monotonic() + PASS_LIFETIME)


async def _problems_of(user: JobUser, secrets: Sequence[Path], host: ProcessHost) -> list[Problem]:
    name = user.account.pw_name
    if user.needs_sudo and psutil.LINUX and not os.access("/proc/1/stat", os.R_OK):
        headline = f"/proc hides the processes of {name}."
        return [error("host", "hidepid", headline, "Turn off `hidepid` or `ProtectProc`.")]
    ancestors, tools = _ancestors(host), _shared_tools(host)
    paths = [*secrets, *ancestors, *tools]
    try:
        async with asyncio.timeout(SUDO_TIMEOUT):
            lines = await user.call("rights", *paths)
    except (BackendError, OSError) as failure:
        return [_cannot_switch(user, host, str(failure) or "no answer")]
    rights = dict(zip(paths, lines.splitlines()[-len(paths) :], strict=True))
    return [
        *_exposed(name, secrets, rights),
        *_unfit(name, ancestors, rights),
        *_not_read_only(name, tools, rights),
    ]


def _shared_tools(host: ProcessHost) -> list[Path]:
    """Return the targets of `home_links` that must be read-only. A shared user may write them."""
    return list(link_targets(host, JobUser.daemon()).values()) if host.job_group else []


def _ancestors(host: ProcessHost) -> list[Path]:
    return [path for path in (*reversed(host.root.parents), host.root) if _ownership(path)]


def _ownership(path: Path) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_mode, status.st_uid, status.st_gid


def _cannot_switch(user: JobUser, host: ProcessHost, why: str) -> Problem:
    headline = f"The daemon cannot run commands as {user.account.pw_name} ({why})."
    if not user.needs_sudo:
        return error("host", "sudo", headline, "Repair that account, or name another in `run_as`.")
    by_hand = f"Add the line `{sudo_rule(host)}` with `visudo -f /etc/sudoers.d/stablehand`"
    otherwise = f", or {how_to_make(host.job_group)}" if host.job_group else ""
    return error("host", "sudo", headline, f"{by_hand}{otherwise}.")


def _exposed(name: str, secrets: Sequence[Path], rights: Mapping[Path, str]) -> list[Problem]:
    """A folder that the user can only enter counts too, since its files have well-known names."""
    return [
        error(
            "host",
            f"exposed:{path.name}",
            f"Jobs run as {name}, who can read or change {path}.",
            f"Give it to the daemon's user, and run `chmod go= {path}`.",
        )
        for path in secrets
        if set(rights[path]) & set("rwxO")
    ]


def _unfit(name: str, ancestors: Sequence[Path], rights: Mapping[Path, str]) -> list[Problem]:
    for path in ancestors:
        can = set(rights[path])
        if not can >= set("rx"):
            headline = f"{name} cannot list {path}, and a runner must list every folder above it."
            step = f"Set `root` to a place such as {SHARED_ROOTS[this_platform().os]}."
            return [error("host", "root-unlisted", headline, step)]
        if "O" in can or ("w" in can and "k" not in can):
            headline = (
                f"{name} can change {path}, so jobs could replace the guard and the runner package."
            )
            step = "Let only the daemon's user or root own that folder and write to it."
            return [error("host", "root-writable", headline, step)]
    return []


def _not_read_only(name: str, tools: Sequence[Path], rights: Mapping[Path, str]) -> list[Problem]:
    problems = []
    for path in tools:
        if set(rights[path]) & set("wO"):
            headline = f"{name} can change {path}, which `home_links` gives to every job."
            step = f"Give it to another user, and run `chmod -R go-w {path}`."
        elif "r" not in rights[path]:
            headline = f"{name} cannot read {path}, which `home_links` names."
            step = "Correct the entry, or let all users read it and enter the folders above it."
        else:
            continue
        problems.append(error("host", f"home-link:{path.name}", headline, step))
    return problems
