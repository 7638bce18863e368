"""Tries the listener before any runner is registered, so that a missing library costs none."""

import asyncio
import math
import time
from collections.abc import Mapping
from pathlib import Path

from app.backends.output import crash_cause, tail
from app.backends.process.accounts import JobUsers
from app.backends.process.copies import Copies, CopySpec
from app.backends.process.download import LISTENER
from app.backends.process.environment import account_environment
from app.backends.process.layout import RUNNER
from app.backends.process.leases import Leases
from app.backends.process.packages import Package
from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser, exports
from app.scaler.hosts.backend import BackendError

RETRY_INTERVAL = 5
TIMEOUT = 15


class ListenerTrial:
    """`--version` writes `_diag`, so it runs in a copy.

    While the listener fails, the trial keeps that copy, and the lease of the user who owns it.
    """

    def __init__(self, folder: Path, scratch: Scratch, copies: Copies, leases: Leases) -> None:
        self.user: JobUser | None = None  # This user owns the copy, if there is one.
        self._folder = folder
        self._scratch = scratch
        self._copies = copies
        self._leases = leases
        self._turn = asyncio.Lock()
        self._tried: tuple[object, ...] = ()
        self._failure: str | None = None
        self._retry_at = math.inf

    def repeat(self) -> None:
        self._retry_at = 0

    async def failure(
        self, package: Package, users: JobUsers, env: Mapping[str, str]
    ) -> str | None:
        """Say why the listener cannot start. While runners have all the users, it is not tried."""
        subject = package.folder, users, env
        async with self._turn:
            if subject == self._tried and time.monotonic() < self._retry_at:
                return self._failure
            if subject != self._tried or not self._folder.exists():
                await self.give_back()
            if not self.user and not await self._leases.idle(users):
                return None
            uncopied = None if self.user else await self._copy(package, users)
            self._failure, self._tried = uncopied or await self._run(env), subject
            self._retry_at = time.monotonic() + RETRY_INTERVAL if self._failure else math.inf
            if uncopied or not self._failure:
                await self.give_back()
            return self._failure

    async def _copy(self, package: Package, users: JobUsers) -> str | None:
        """Returns why it failed, as on a full disk, which leaves the host able to report."""
        try:
            async with self._leases.take(users) as self.user:
                await self._copies.put(CopySpec(package, None), self.user, self._folder)
        except (BackendError, OSError) as error:
            # `cp` names each file, and then the cause.
            cause = error.strerror if isinstance(error, OSError) else str(error).rpartition(": ")[2]
            return f"the runner package cannot be copied: {cause}"
        return None

    async def _run(self, env: Mapping[str, str]) -> str | None:
        assert self.user
        variables = exports({**account_environment(self.user), **env})
        call = self.user.call("try_listener", self._folder / RUNNER, variables, LISTENER)
        try:
            async with asyncio.timeout(TIMEOUT):
                output, _, code = (await call).rstrip().rpartition("\n")
        except TimeoutError:  # a busy machine proves nothing against it
            return None
        if code == "0":
            return None
        cause = crash_cause(output) or tail(output).partition("\n")[0] or f"it exited with {code}"
        return f"the runner cannot start on this machine: {cause}"

    async def give_back(self) -> None:
        await self._scratch.discard(self._folder)
        if self.user:
            async with self._leases.releasing(self.user):
                self.user = None
