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
from typing import NamedTuple

from app.backends.machine.processes import users_with_processes
from app.backends.process.accounts import JobUsers, why_unfit
from app.backends.process.layout import Layout
from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

# Every user can write to these folders. A folder that a system lacks is skipped.
SHARED_FOLDERS = (
    *("/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue"),
    *("/run/lock", "/var/crash", "/Users/Shared"),
)
FREE_USER_TIMEOUT = 120
KILL_TIMEOUT = 10
RETRY_INTERVAL = 30
PASSING_PROCESS = 5  # A process younger than this, in seconds, may be doctor's check of its user.


class UserSurvey(NamedTuple):
    usable: int | None  # This is None if all jobs share one user.
    troubles: dict[JobUser, tuple[str, str]]  # Each value says what is wrong, and what to do next.


class _Failure(NamedTuple):
    error: str
    retry_at: float


async def idle_users(leases: Path, users: JobUsers) -> list[JobUser]:
    """Return the users that have no process and no lease in `leases`.

    A shared user always counts.
    """
    if not users.are_leased:
        return list(users.members)
    busy = await asyncio.to_thread(users_with_processes, {user.uid for user in users.members})
    quiet = (user for user in users.members if user.uid not in busy)
    return [user for user in quiet if not os.path.lexists(leases / str(user.uid))]


def holds_lease(layout: Layout, user: JobUser) -> bool:
    return _holder(layout, user) == layout.home.name


class Leases:
    def __init__(
        self,
        layout: Layout,
        in_use: Callable[[], Collection[int]],
        is_leased: Callable[[JobUser], bool],
    ) -> None:
        """`in_use` returns the ids of the users that this host's runners have.

        `is_leased` tells whether this host holds a user's lease, also under an earlier `root`.
        """
        self._layout = layout
        self._in_use = in_use
        self._is_leased = is_leased
        self._pending: set[int] = set()  # These users are being handed out or cleaned.
        self._failures: dict[int, _Failure] = {}

    async def idle(self, users: JobUsers) -> list[JobUser]:
        idle = await idle_users(self._layout.leases, users)
        if not users.are_leased:
            return idle
        return [
            user for user in idle if user.uid not in self._in_use() and not self._is_leased(user)
        ]

    @contextlib.asynccontextmanager
    async def take(self, users: JobUsers) -> AsyncIterator[JobUser]:
        """Lease a free user. The lease lasts if `in_use` has the user by the end of the block.

        The planner counts a user as free once its runner has ended, so this may wait for clean-up.
        """
        if not users.are_leased:
            (shared,) = users.members
            if self._is_leased(shared) or _holder(self._layout, shared):
                raise BackendError(f"{shared.name} still has a runner to itself")
            yield shared
            return
        deadline = time.monotonic() + FREE_USER_TIMEOUT
        while not (user := self._lease_one_of(await self.idle(users))):
            if time.monotonic() > deadline:
                raise BackendError(f"none of the {len(users.members)} job users came free")
            await asyncio.sleep(0.05)
        self._pending.add(user.uid)
        try:
            yield user
        finally:
            self._pending.discard(user.uid)

    @contextlib.asynccontextmanager
    async def releasing(self, user: JobUser) -> AsyncIterator[None]:
        """Clean up after a user, let the block forget its runner, and then end the lease.

        In this order, a crash cannot leave a dirty user without a lease, or a runner's record that
        names a user whom another host has since taken. `release_abandoned` retries a failed
        clean-up.
        """
        if user.uid in self._pending or not holds_lease(self._layout, user):
            yield
            return
        self._pending.add(user.uid)
        try:
            is_clean = await self._try_to_clean(user)
            yield
            if is_clean:
                _lease_of(self._layout, user).unlink()
        finally:
            self._pending.discard(user.uid)

    async def release_abandoned(self) -> None:
        for user in self._held():
            failure = self._failures.get(user.uid)
            is_due = not failure or time.monotonic() >= failure.retry_at
            if is_due and user.uid not in self._in_use():
                async with self.releasing(user):
                    pass

    async def release_all(self) -> None:
        """End every lease of a host that has no runners left. Raise if a user cannot be cleaned."""
        await self.release_abandoned()
        for user in self._held():
            failure = self._failures.get(user.uid)
            cause = failure.error if failure else "the user is still in use"
            raise BackendError(f"the job user {user.name} cannot be cleaned: {cause}")

    async def survey(self, users: JobUsers, neighbours: Collection[Layout]) -> UserSurvey:
        """Count the usable users, and say what is wrong with the others.

        `neighbours` are the layouts of the machine's other hosts, which may hold leases too.
        """
        if not users.are_leased:
            return UserSurvey(None, {})
        uids = {user.uid for user in users.members}
        busy = await asyncio.to_thread(users_with_processes, uids, PASSING_PROCESS)
        busy -= {*self._in_use(), *self._pending}
        known = {layout.home.name for layout in (self._layout, *neighbours)}
        install_id = self._layout.home.name.rpartition("-")[2]
        troubles, with_former_hosts = {}, 0
        for user in users.members:
            holder, lease = _holder(self._layout, user), _lease_of(self._layout, user)
            if holder and holder not in known and holder.endswith(f"-{install_id}"):
                with_former_hosts += 1  # A removed host gives its users back as it is wound down.
            elif holder and holder not in known:
                troubles[user] = (
                    f"is lent to {holder}, a host of another installation (see {lease})",
                    "Give each installation a group of its own.",
                )
            elif holder and user.uid in self._failures:
                troubles[user] = (
                    f"cannot be cleaned: {self._failures[user.uid].error}",
                    f"End or delete what is in the way; `ps -u {user.uid}` lists its processes.",
                )
            elif not holder and user.uid in busy:
                troubles[user] = (
                    "has processes that no runner of this host started",
                    f"End them; `ps -u {user.uid}` lists them. A job user must do nothing else.",
                )
        usable = len(users.members) - len(troubles) - with_former_hosts
        for user in (user for user in self._held() if user not in users.members):
            usable += user.uid in self._in_use()  # The planner still counts this user's runner.
            troubles[user] = (
                "has left the group, so the daemon may be unable to clean up after its runner",
                "Put the user back until that runner has gone. If the account is gone for good, "
                f"delete its files and {_lease_of(self._layout, user)}.",
            )
        return UserSurvey(usable, troubles)

    def _held(self) -> list[JobUser]:
        users = (JobUser(int(lease.name)) for lease in self._layout.leases.glob("[0-9]*"))
        return [user for user in users if holds_lease(self._layout, user)]

    def _lease_one_of(self, users: list[JobUser]) -> JobUser | None:
        """Lease the first free user.

        A link is used, since it fails if another host has the lease.
        """
        draft = self._layout.leases / f".{self._layout.home.name}"
        for user in users:
            draft.unlink(missing_ok=True)
            draft.write_text(self._layout.home.name)
            try:
                os.link(draft, _lease_of(self._layout, user))
                return user
            except FileExistsError:
                continue
            finally:
                draft.unlink()
        return None

    async def _try_to_clean(self, user: JobUser) -> bool:
        earlier = self._failures.pop(user.uid, None)
        try:
            await _clean(user, _lease_of(self._layout, user))
        except (BackendError, OSError) as error:
            if not earlier or earlier.error != str(error):
                log.warning("Cannot clean up after the job of %s: %s", user.name, error)
            self._failures[user.uid] = _Failure(str(error), time.monotonic() + RETRY_INTERVAL)
        return user.uid not in self._failures


def _lease_of(layout: Layout, user: JobUser) -> Path:
    return layout.leases / str(user.uid)


def _holder(layout: Layout, user: JobUser) -> str | None:
    try:
        return _lease_of(layout, user).read_text()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return "another daemon's host"


async def _clean(user: JobUser, lease: Path) -> None:
    account = user.account
    if what := why_unfit(account):
        raise BackendError(f"{account.pw_name} is now {what}")
    deadline = time.monotonic() + KILL_TIMEOUT
    while remains := await _stop_all_work(user):
        if time.monotonic() > deadline:
            raise BackendError(f"the user still has {remains}")
        await asyncio.sleep(0.05)
    stuck = await user.call("delete_own_files", user.uid, lease, account.pw_dir, *SHARED_FOLDERS)
    if stuck:
        raise BackendError(f"the user has files in {stuck.splitlines()[0]} that it cannot delete")


async def _stop_all_work(user: JobUser) -> str | None:
    """Kill the user's processes and schedules, and describe any that may remain.

    A process can schedule work, and a schedule can start a process, so the user is quiet only after
    a pass that finds neither.
    """
    await user.kill_everything()
    if schedules := (await user.call("unschedule", user.name)).split():
        return f"work scheduled by {schedules[0]}"
    is_alive = await asyncio.to_thread(users_with_processes, {user.uid})
    return "processes that do not end when killed" if is_alive else None
