"""Tries the listener before any runner is registered, so that a missing library costs none."""

import asyncio
import math
import time
from collections.abc import Mapping
from pathlib import Path

from app.backends.output import crash_cause, tail
from app.backends.process.download import LISTENER
from app.backends.process.layout import RUNNER
from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser, exports
from app.scaler.hosts.backend import BackendError

RETRY_INTERVAL = 5
TIMEOUT = 15


class ListenerTrial:
    """`--version` writes `_diag`, so it runs in a copy. That stays for as long as it fails."""

    def __init__(self, folder: Path, scratch: Scratch) -> None:
        self._folder = folder
        self._scratch = scratch
        self._turn = asyncio.Lock()
        self._tried: tuple[object, ...] = ()
        self._failure: str | None = None
        self._retry_at = math.inf

    def repeat(self) -> None:
        self._retry_at = 0

    async def failure(self, package: Path, user: JobUser, env: Mapping[str, str]) -> str | None:
        subject = package, user, env
        async with self._turn:
            if subject == self._tried and time.monotonic() < self._retry_at:
                return self._failure
            has_copy = subject == self._tried and self._folder.exists()
            failure = None if has_copy else await self._copy(package, user)
            self._failure, self._tried = failure or await self._run(user, env), subject
            self._retry_at = time.monotonic() + RETRY_INTERVAL if self._failure else math.inf
            if not self._failure:
                await self._scratch.discard(self._folder)
            return self._failure

    async def _copy(self, package: Path, user: JobUser) -> str | None:
        """Returns why it failed, as on a full disk, which leaves the host able to report."""
        try:
            await self._scratch.discard(self._folder)
            copy = await self._scratch.fill(user, "copy_sharing_externals", RUNNER, package)
            await self._scratch.place(copy, self._folder)
        except (BackendError, OSError) as error:
            # `cp` names each file, and then the cause.
            cause = error.strerror if isinstance(error, OSError) else str(error).rpartition(": ")[2]
            return f"the runner package cannot be copied: {cause}"
        return None

    async def _run(self, user: JobUser, env: Mapping[str, str]) -> str | None:
        call = user.call("try_listener", self._folder / RUNNER, exports(env), LISTENER)
        try:
            output, _, code = (await asyncio.wait_for(call, TIMEOUT)).rstrip().rpartition("\n")
        except TimeoutError:  # a busy machine proves nothing against it
            return None
        if code == "0":
            return None
        cause = crash_cause(output) or tail(output).partition("\n")[0] or f"it exited with {code}"
        return f"the runner cannot start on this machine: {cause}"
