"""Connects a process host's runners to its download cache."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from app.backends.base import BackendContext
from app.backends.downloads import (
    ARCHIVES_VARIABLE,
    SCRIPTS,
    TICKET,
    TICKET_VARIABLE,
    DownloadCache,
)
from app.backends.downloads.actions import LOOKUP
from app.backends.process.layout import Layout, install
from app.backends.process.record import LaunchRecord
from app.backends.process.runner import ManagedRunner
from app.backends.process.user import JobUser, run
from app.model.problem import CheckResult
from app.scaler.hosts.backend import BackendError

LOG_TIMEOUT = 5
TRIAL_TIMEOUT = 20
_SOCKET_IN_EXTERNALS = "externals/stablehand/run/socket"


class RunnerDownloads:
    def __init__(self, context: BackendContext, layout: Layout) -> None:
        self.cache = DownloadCache(context, layout.downloads)
        self._context, self._layout = context, layout
        self._is_on = False
        self._jobs_ended: dict[ManagedRunner, int] = {}

    async def open(self, layout: Layout, runners: Iterable[ManagedRunner]) -> None:
        """Serve from the host's present `root`, also to runners from before a restart."""
        if layout != self._layout:
            earlier, self._layout = self.cache, layout
            self.cache = DownloadCache(self._context, layout.downloads)
            await earlier.aclose()
        self._is_on = await self.cache.open()
        for runner in runners:
            if not runner.launching:
                self._link_socket(runner.record)

    def prepare(self, runner: ManagedRunner) -> tuple[list[tuple[object, ...]], dict[str, str]]:
        """Return the calls of user.sh that precede the listener, and the variables to add."""
        if not self._is_on:
            return [], {}
        record, ticket = runner.record, runner.record.folder / "_work" / TICKET
        self._link_socket(record)
        steps: list[tuple[object, ...]] = [("write_ticket", ticket, self.cache.ticket(runner.name))]
        if record.persistent:  # A runner that updates itself replaces its `externals`.
            with suppress(OSError):
                wrap = _install_scripts(self._layout.downloads / "scripts")
                steps.append(("wrap_node", wrap, record.folder / "externals"))
        return steps, {TICKET_VARIABLE: str(ticket), ARCHIVES_VARIABLE: str(self.cache.archives)}

    def notice_ended_jobs(self, runners: Iterable[ManagedRunner]) -> None:
        """Learn from each job of a persistent runner. Others are read when they are removed."""
        progress = {r: r.transcript.progress for r in runners if r.record.persistent}
        ended = {runner: each.jobs - each.in_job for runner, each in progress.items()}
        for runner, jobs in ended.items():
            if jobs != self._jobs_ended.get(runner, 0):
                self._context.spawn(self.learn_actions(runner), f"read the log of {runner.name}")
        self._jobs_ended = ended

    async def learn_actions(self, runner: ManagedRunner) -> None:
        if self._is_on and runner.transcript.progress.took_job:
            with suppress(BackendError, OSError):
                async with asyncio.timeout(LOG_TIMEOUT):
                    lines = await runner.user.call(
                        "search_worker_log", runner.record.folder, LOOKUP
                    )
                self.cache.learn_actions(lines)

    async def trial(self, package: Path) -> CheckResult | None:
        nodes = sorted(package.glob("externals/node*[0-9]/bin/node"))

        async def run_node(script: str, ticket: str) -> str:
            with tempfile.NamedTemporaryFile("w", dir=self._layout.downloads) as file:
                print(ticket, file=file, flush=True)
                command, env = [str(nodes[-1]), "-e", script], {TICKET_VARIABLE: file.name}
                return await run(command, env=env, timeout=TRIAL_TIMEOUT)

        # A Node that cannot run here fails every action, whether or not there is a cache.
        with suppress(BackendError, subprocess.TimeoutExpired):
            return await self.cache.trial(run_node) if nodes else None
        return None

    def _link_socket(self, record: LaunchRecord) -> None:
        """A `container:` job sees nothing of the host but the runner's `externals` and `_work`."""
        # The daemon cannot write to a copy of the package that belongs to a job user.
        folder = record.package or (JobUser(record.uid).is_daemon and record.folder)
        if folder and self._is_on and psutil.LINUX:
            link = folder / _SOCKET_IN_EXTERNALS
            with suppress(OSError):
                if not (link.exists() and link.samefile(self.cache.socket)):
                    link.unlink(missing_ok=True)
                    os.link(self.cache.socket, link)


async def wrap_package(package: Path, scratch: Path) -> None:
    """Make a package's Node load the preload. The scripts are put in `scratch` first."""
    if (externals := package / "externals").is_dir():
        await run(["sh", str(_install_scripts(scratch)), str(externals)])


def _install_scripts(folder: Path) -> Path:
    install({name: text.encode() for name, text in SCRIPTS.items()}, folder)
    return folder / "wrap.sh"
