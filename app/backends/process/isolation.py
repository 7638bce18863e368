"""Checks that the job user can run a runner and cannot reach our secrets, by trying as them."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from app.backends.process.user import JobUser, sudo_rule
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost

PASS_LIFETIME = 600
FAILURE_LIFETIME = 5
SUDO_TIMEOUT = 30


async def job_user_problems(secrets: Sequence[Path], host: ProcessHost) -> list[str]:
    """A sentence for each, with its remedy. Without `run_as` there are none."""
    if not host.run_as:
        return []
    try:
        user = JobUser.of(host)
    except BackendError as error:
        return [str(error)]
    if user.uid == 0 or user.is_daemon:
        who = "root" if user.uid == 0 else "the daemon's own user"
        return [f"`run_as` names {who}, who can read the App's key; name a separate user"]
    if user.needs_sudo and psutil.LINUX and not os.access("/proc/1/stat", os.R_OK):
        return [f"/proc hides the processes of {host.run_as}; turn off `hidepid` or `ProtectProc`"]
    ancestors = _ancestors(host)
    paths = [*secrets, *ancestors]
    try:
        lines = await asyncio.wait_for(user.call("rights", *paths), SUDO_TIMEOUT)
    except (BackendError, OSError) as error:
        return [_cannot_switch(user, host, str(error) or "no answer")]
    rights = dict(zip(paths, lines.splitlines()[-len(paths) :], strict=True))
    return _exposed(host, secrets, rights) + _unfit(host, ancestors, rights)


class Isolation:
    """Repeats the check when a mode or an owner changes. Each one costs lines in sudo's log."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._checked: object = None
        self._good_until = 0.0
        self._problems: list[str] = []

    async def demand(self, secrets: Sequence[Path], host: ProcessHost) -> None:
        if not host.run_as:
            return
        async with self._turn:
            paths = (*secrets, *_ancestors(host))
            facts = host.run_as, [(path, _ownership(path)) for path in paths]
            if facts != self._checked or time.monotonic() > self._good_until:
                self._problems = await job_user_problems(secrets, host)
                lifetime = FAILURE_LIFETIME if self._problems else PASS_LIFETIME
                self._checked, self._good_until = facts, time.monotonic() + lifetime
        if self._problems:
            raise BackendError("; ".join(self._problems))


def _ancestors(host: ProcessHost) -> list[Path]:
    return [path for path in (*reversed(host.root.parents), host.root) if _ownership(path)]


def _ownership(path: Path) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_mode, status.st_uid, status.st_gid


def _cannot_switch(user: JobUser, host: ProcessHost, why: str) -> str:
    problem = f"cannot run commands as {host.run_as} ({why})"
    if not user.needs_sudo:
        return problem
    return f"{problem}; add the line `{sudo_rule(host)}` with `visudo -f /etc/sudoers.d/stablehand`"


def _exposed(host: ProcessHost, secrets: Sequence[Path], rights: Mapping[Path, str]) -> list[str]:
    """A folder that can be entered counts, since the names in it are no secret."""
    return [
        f"jobs run as {host.run_as}, who can read or change {path}; "
        f"give it to the daemon's user and run `chmod go= {path}`"
        for path in secrets
        if set(rights[path]) & set("rwxO")
    ]


def _unfit(host: ProcessHost, ancestors: Sequence[Path], rights: Mapping[Path, str]) -> list[str]:
    for path in ancestors:
        can = set(rights[path])
        if not can >= set("rx"):
            return [
                f"{host.run_as} cannot list {path}, and a runner must list every folder above it; "
                "set `root` to a place such as /srv/runners"
            ]
        if "O" in can or ("w" in can and "k" not in can):
            return [
                f"{host.run_as} can change {path}, so jobs could replace the guard and the runner "
                "package; let only the daemon's user or root own it and write to it"
            ]
    return []
