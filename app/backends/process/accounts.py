"""Looks up the accounts that `run_as` names, and refuses accounts that are unfit to run jobs."""

import grp
import os
import pwd
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from cachetools.func import ttl_cache

from app.backends.process.user import JobUser
from app.scaler.hosts.backend import BackendError
from app.settings import Host, ProcessHost

LAST_BUILT_IN_UID = 99  # Up to this id, accounts such as www-data come with the system.


@dataclass(frozen=True, slots=True)
class JobUsers:
    """These are the users that a host's jobs may run as."""

    members: tuple[JobUser, ...]
    # If this is true, each runner gets a user to itself. Otherwise all runners share the only
    # member.
    are_leased: bool = False


def job_users(host: ProcessHost, neighbours: Iterable[Host] = ()) -> JobUsers:
    """Return the host's job users, or raise if any of them is unfit.

    This function blocks. `neighbours` are the hosts on the same machine.
    """
    if not host.job_group:
        return JobUsers((_shared_user(host.run_as) if host.run_as else JobUser.daemon(),))
    if not (members := group_members(host.job_group)):
        raise BackendError(f"`run_as` names a group with no users; {how_to_make(host.job_group)}")
    shared = {each.run_as for each in neighbours if isinstance(each, ProcessHost)}
    for account in members:
        name = account.pw_name
        if what := why_unfit(account) or (name in shared and "another host's `run_as` user"):
            raise BackendError(
                f"the group {host.job_group} holds {name}, which is {what}, and all of that "
                f"user's processes would be killed after a job; take {name} out of the group"
            )
    uids = sorted({account.pw_uid for account in members})
    return JobUsers(tuple(map(JobUser, uids)), are_leased=True)


def how_to_make(group: str) -> str:
    return f"run `stablehand hosts users --group {group}`"


def why_unfit(account: pwd.struct_passwd) -> str | None:
    """Describe the account if its processes and files must never be treated as a job's."""
    if account.pw_uid == 0:
        return "root"
    if account.pw_uid == os.geteuid():
        return "the daemon's own user"
    if account.pw_uid <= LAST_BUILT_IN_UID or account.pw_name == "nobody":
        return "one of the system's own accounts"
    if can_log_in(account) and _may_exist(account.pw_dir):
        return "a person's or a service's account (it has a login shell and a home)"
    return None


def _may_exist(path: str) -> bool:
    try:
        return Path(path).exists()
    except PermissionError:
        return True


def can_log_in(account: pwd.struct_passwd) -> bool:
    return PurePath(account.pw_shell).name not in ("nologin", "false")


def _shared_user(name: str) -> JobUser:
    try:
        user = JobUser(pwd.getpwnam(name).pw_uid)
    except KeyError:
        raise BackendError(f"`run_as` names {name}, but there is no such user") from None
    if user.uid == 0 or user.is_daemon:
        who = "root" if user.uid == 0 else "the daemon's own user"
        raise BackendError(
            f"`run_as` names {who}, who can read the App's key; name a separate user"
        )
    return user


def group_members(name: str) -> list[pwd.struct_passwd]:
    try:
        group = grp.getgrnam(name)
    except KeyError:
        raise BackendError(
            f"`run_as` names %{name}, but there is no such group; {how_to_make(name)}"
        ) from None
    accounts = []
    for member in sorted({*group.gr_mem, *_primary_members(name, group.gr_gid)}):
        with suppress(KeyError):  # A group can still list a user who has been deleted.
            accounts.append(pwd.getpwnam(member))
    return accounts


@ttl_cache(ttl=5)
def _primary_members(name: str, gid: int) -> list[str]:
    """Return the users whose primary group this is, since the group's entry does not list them.

    The result is cached, because listing every account is slow with a directory service.
    """
    return [account.pw_name for account in pwd.getpwall() if account.pw_gid == gid]
