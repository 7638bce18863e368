"""Lends each user of a group to one runner at a time, and cleans up after that runner.

A lease is a file in `root`, named by the user's id, that names the host which holds it. Hosts that
share a `root` can therefore share a group. The file goes only once the user is clean, so a lease
with no runner is unfinished clean-up, which the next daemon resumes. Nothing is ever done to a user
whose lease this host does not hold.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path

from app.backends.machine.processes import users_with_processes
from app.backends.process.accounts import JobUsers, why_unfit
from app.backends.process.layout import Layout
from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

# Every user can write to these. Those that a system lacks are skipped.
SHARED_FOLDERS = (
    *("/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue"),
    *("/run/lock", "/var/crash", "/Users/Shared"),
)
FREE_USER_TIMEOUT = 120
KILL_TIMEOUT = 10
RETRY_INTERVAL = 30
PASSING_PROCESS = 5  # A process younger than this, in seconds, may be doctor's check of its user.


async def idle_users(leases: Path, users: JobUsers) -> list[JobUser]:
    """Return the users that have no process, and no lease in that folder. A shared user is idle."""
    if not users.are_leased:
        return list(users.members)
    busy = await asyncio.to_thread(users_with_processes, {user.uid for user in users.members})
    quiet = (user for user in users.members if user.uid not in busy)
    return [user for user in quiet if not os.path.lexists(leases / str(user.uid))]


class Leases:
    def __init__(self, layout: Layout, in_use: Callable[[], Collection[int]]) -> None:
        """`in_use` returns the ids of the users that this host's runners have."""
        self._folder = layout.leases
        self._name = layout.home.name
        self._in_use = in_use
        self._pending: set[int] = set()  # These are being handed out or cleaned.
        self._failures: dict[int, tuple[str, float]] = {}  # Why not cleaned, and when to retry.

    def holds(self, user: JobUser) -> bool:
        return self._holder(user) == self._name

    async def idle(self, users: JobUsers) -> list[JobUser]:
        """A runner under an earlier `root` has its lease there, so its record counts too."""
        idle = await idle_users(self._folder, users)
        taken = self._in_use() if users.are_leased else ()
        return [user for user in idle if user.uid not in taken]

    @contextlib.asynccontextmanager
    async def take(self, users: JobUsers) -> AsyncIterator[JobUser]:
        """Lease a free user. The lease lasts if `in_use` has the user by the end of the block.

        The planner counts a user as free once its runner has ended, so this may wait for clean-up.
        """
        if not users.are_leased:
            (shared,) = users.members
            if self._holder(shared):
                raise BackendError(f"{shared.account.pw_name} still has a runner to itself")
            yield shared
            return
        deadline = time.monotonic() + FREE_USER_TIMEOUT
        while not (user := next(filter(self._lease, await self.idle(users)), None)):
            if time.monotonic() > deadline:
                raise BackendError(f"none of the {len(users.members)} job users came free")
            await asyncio.sleep(0.05)
        self._pending.add(user.uid)
        try:
            yield user
        finally:
            self._pending.discard(user.uid)

    async def release(self, user: JobUser) -> None:
        """Clean up after a user's runner, and end the lease. `release_abandoned` retries."""
        if user.uid in {*self._pending, *self._in_use()} or not self.holds(user):
            return
        self._pending.add(user.uid)
        try:
            await _clean(user, self._path(user))
            self._path(user).unlink()
            self._failures.pop(user.uid, None)
        except (BackendError, OSError) as error:
            log.warning("Cannot clean up after the job of user %s: %s", user.uid, error)
            self._failures[user.uid] = str(error), time.monotonic() + RETRY_INTERVAL
        finally:
            self._pending.discard(user.uid)

    async def release_abandoned(self) -> None:
        for lease in list(self._folder.glob("[0-9]*")):
            user = JobUser(int(lease.name))
            _, retry_at = self._failures.get(user.uid, ("", 0))
            if time.monotonic() >= retry_at:
                await self.release(user)

    async def unavailable(self, users: JobUsers, neighbours: Collection[str]) -> dict[JobUser, str]:
        """Say why each user is kept from the runners of this host and its `neighbours`."""
        if not users.are_leased:
            return {}
        uids = {user.uid for user in users.members}
        busy = await asyncio.to_thread(users_with_processes, uids, PASSING_PROCESS)
        busy -= {*self._in_use(), *self._pending}
        reasons = {}
        for user in users.members:
            holder = self._holder(user)
            if holder == self._name and user.uid in self._failures:
                reasons[user] = f"cannot be cleaned: {self._failures[user.uid][0]}"
            elif holder and holder not in (self._name, *neighbours):
                reasons[user] = f"is leased by {self._path(user)} to {holder}, an unknown host"
            elif not holder and user.uid in busy:
                reasons[user] = "has processes that no runner of this host started"
        return reasons

    def _lease(self, user: JobUser) -> bool:
        """Unlike a rename, a link fails if another host has got there first."""
        draft = self._folder / f".{self._name}"
        draft.unlink(missing_ok=True)
        draft.write_text(self._name)
        try:
            os.link(draft, self._path(user))
        except FileExistsError:
            return False
        finally:
            draft.unlink()
        return True

    def _holder(self, user: JobUser) -> str | None:
        try:
            return self._path(user).read_text()
        except FileNotFoundError:
            return None
        except PermissionError:
            return "another daemon"

    def _path(self, user: JobUser) -> Path:
        return self._folder / str(user.uid)


async def _clean(user: JobUser, lease: Path) -> None:
    account = user.account
    if what := why_unfit(account):
        raise BackendError(f"{account.pw_name} is now {what}")
    deadline = time.monotonic() + KILL_TIMEOUT
    while remains := await _stop_all_work(user):
        if time.monotonic() > deadline:
            raise BackendError(f"it still has {remains}")
        await asyncio.sleep(0.05)
    stuck = await user.call("delete_own_files", user.uid, lease, account.pw_dir, *SHARED_FOLDERS)
    if stuck:
        raise BackendError(f"it has files in {stuck.splitlines()[0]} that it cannot delete")


async def _stop_all_work(user: JobUser) -> str | None:
    """Return what may remain. A process can schedule work, and a schedule can start a process, so
    the user is quiet only after a pass that finds neither."""
    await user.kill_everything()
    if schedules := (await user.call("unschedule", user.account.pw_name)).split():
        return f"work scheduled by {schedules[0]}"
    is_alive = await asyncio.to_thread(users_with_processes, {user.uid})
    return "processes that do not end when killed" if is_alive else None
