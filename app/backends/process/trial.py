"""Tries the listener before any runner is registered, so a broken host wastes no registration."""

import asyncio
import contextlib
import math
import time
from collections.abc import Mapping
from pathlib import Path

from app.backends.output import start_failure
from app.backends.process.accounts import JobUsers
from app.backends.process.copies import Copies, CopySpec
from app.backends.process.download import LISTENER
from app.backends.process.environment import account_environment
from app.backends.process.layout import RUNNER
from app.backends.process.leases import Leases
from app.backends.process.packages import Package, PackageCache
from app.backends.process.scratch import Scratch
from app.backends.process.user import JobUser, exports
from app.model.host import RejectedRelease
from app.scaler.hosts.backend import BackendError

RETRY_INTERVAL = 5
TIMEOUT = 15


class ListenerTrial:
    """Runs the listener with `--version` in a copy of the package, because that writes `_diag`.

    While the listener fails, the trial keeps the copy and the lease of the copy's owner.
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
        """Return why the listener cannot start. Return None if it starts or if no user is free."""
        subject = package, users, env
        async with self._turn:
            if subject == self._tried and time.monotonic() < self._retry_at:
                return self._failure
            if subject != self._tried or not self._folder.exists():
                await self.give_back()
            if not self.user and not await self._leases.idle(users):
                return None
            uncopied = None if self.user else await self._copy(package, users)
            self._failure, self._tried = uncopied, subject
            # A timeout may only mean that the machine is busy.
            with contextlib.suppress(TimeoutError):
                if not uncopied and (cause := await self._run(env)):
                    self._failure = (
                        f"runner {package.version} cannot start on this machine: {cause}"
                    )
            self._retry_at = time.monotonic() + RETRY_INTERVAL if self._failure else math.inf
            if uncopied or not self._failure:
                await self.give_back()
            return self._failure

    async def try_once(
        self, package: Package, users: JobUsers, env: Mapping[str, str]
    ) -> tuple[bool, str | None]:
        """Return whether a user was free to try the package, and why it failed, if it did."""
        async with self._turn:
            await self.give_back()
            if not await self._leases.idle(users):
                return False, None
            self.repeat()  # The current package then shows whether the machine is at fault.
            try:
                return True, await self._copy(package, users) or await self._run(env)
            except TimeoutError:
                return True, f"its listener did not answer within {TIMEOUT} s"
            finally:
                await self.give_back()

    async def _copy(self, package: Package, users: JobUsers) -> str | None:
        """Copy the package.

        A failure is returned, so that a host with a full disk can still report.
        """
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
        async with asyncio.timeout(TIMEOUT):
            output, _, code = (await call).rstrip().rpartition("\n")
        return None if code == "0" else start_failure(output, code)

    async def give_back(self) -> None:
        await self._scratch.discard(self._folder)
        if self.user:
            async with self._leases.releasing(self.user):
                self.user = None


class Upgrade:
    """Makes the candidate the current package, once its listener has been seen to start."""

    def __init__(self, packages: PackageCache, trial: ListenerTrial) -> None:
        self._packages = packages
        self._trial = trial
        self._turn = asyncio.Lock()
        self._untried: Package | None = None
        self._failed: tuple[Package, str] | None = None
        self._machine_failed = False

    def begin(self) -> None:
        self._untried = self._packages.candidate

    async def advance(self, users: JobUsers, env: Mapping[str, str]) -> None:
        """Try the candidate, and promote it if it starts.

        If no user is free, the next launch tries.
        """
        async with self._turn:
            if not (package := self._untried) or package != self._packages.candidate:
                return
            was_tried, cause = await self._trial.try_once(package, users, env)
            if was_tried and package == self._untried:
                self._untried = None
            if cause:
                self._failed = package, cause
            elif was_tried:
                self._packages.promote(package)

    async def verdict(
        self, users: JobUsers, env: Mapping[str, str]
    ) -> tuple[str | None, RejectedRelease | None]:
        """Return why no runner can start, and the candidate release if only the candidate fails."""
        if not (current := self._packages.current):
            return None, None
        if blocked := await self._trial.failure(current, users, env):
            self._machine_failed = True
            return blocked, None
        # The repair of the machine may also have removed the cause of the candidate's failure.
        if self._machine_failed:
            self._machine_failed = False
            self.begin()
            await self.advance(users, env)
        if not self._failed or self._failed[0] != self._packages.candidate:
            return None, None
        package, cause = self._failed
        return None, RejectedRelease(package.version, cause, current.version)
