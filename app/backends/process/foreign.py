"""Counts the jobs on this machine that run on runners we neither started nor adopted."""

import asyncio
import math
import time
from contextlib import suppress
from pathlib import Path

from app.backends.base import BackendContext
from app.backends.machine import runner_processes
from app.backends.process.adoption import read_folders
from app.backends.process.layout import Layout
from app.settings import ProcessHost

LIFETIME = 2


class ForeignJobs:
    def __init__(self, context: BackendContext) -> None:
        self._context = context
        self._count = 0
        self._counted_at = -math.inf

    async def count(self) -> int:
        if not self._context.config.host.count_foreign_jobs:
            return 0
        if time.monotonic() - self._counted_at > LIFETIME:
            with suppress(OSError):  # If the scan fails, the last count stands.
                self._count = await asyncio.to_thread(self._scan)
            self._counted_at = time.monotonic()
        return self._count

    def _scan(self) -> int:
        # Jobs are counted by folder, because a worker that starts a step briefly shows as two
        # processes.
        busy = {process.folder for process in runner_processes() if process.is_worker}
        for name, host in self._context.config.neighbours.items():
            if busy and isinstance(host, ProcessHost):
                home = Layout.of(host.root, name, self._context.install_id).home
                busy = {folder for folder in busy if not folder.is_relative_to(home)}
                busy -= {Path(runner.folder) for runner in read_folders(host.runner_dirs)[0]}
        return len(busy)
