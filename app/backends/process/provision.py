"""Writes the commands with which root makes job users and lets the daemon use them."""

import grp
import itertools
import os
import pwd
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from app.backends.machine import this_platform
from app.backends.process.accounts import group_members, why_unfit
from app.backends.process.user import sudo_rule
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost

DEFAULT_GROUP = "stablehand-jobs"
SHARED_ROOTS = {
    "Linux": Path("/srv/stablehand-runners"),
    "macOS": Path("/Users/Shared/stablehand-runners"),
}
SHARED_ROOT = SHARED_ROOTS[this_platform().os]
# Killing a user's processes also reaches containers that run under the same id. Their images use
# ids near 1000, as do people and system accounts. systemd leaves this range unused.
FIRST_ID, LAST_ID = 60801, 61183
LAST_SYSTEM_GID = 999
LONGEST_NAME = 32


@dataclass(frozen=True)
class Accounts:
    """This describes the accounts and the folder that a machine already has."""

    names: frozenset[str]  # Users and groups have taken these names and ids.
    ids: frozenset[int]
    has_group: bool
    members: int
    has_root: bool
    nologin: str
    is_macos: bool


def commands_for(host: ProcessHost, count: int, daemon: str, sudo: str = "sudo ") -> list[str]:
    """Return shell commands for what this machine lacks. No existing account or folder is changed.

    `host` names a group in `run_as`, or one shared user.
    """
    accounts = _survey(host, daemon)
    if host.job_group:
        commands = list(group_commands(host.job_group, count, accounts, sudo))
    else:
        commands = list(_shared_user_commands(host.run_as or "", accounts, sudo))
    if not accounts.has_root:
        owner, root = shlex.quote(daemon), shlex.quote(str(host.root))
        commands.append(f"{sudo}install -d -m 755 -o {owner} {root}")
    if daemon != "root":
        commands.append(_install_rule(host, daemon, sudo))
    return commands


def group_commands(group: str, count: int, accounts: Accounts, sudo: str) -> Iterator[str]:
    numbered = (f"{group}-{number}" for number in itertools.count(1))
    free = (name for name in numbered if name not in accounts.names)
    users = list(itertools.islice(free, max(0, count - accounts.members)))
    if users and len(users[-1]) > LONGEST_NAME:
        raise BackendError(
            f"the user name {users[-1]} would be too long; give the group a shorter name"
        )
    if users:
        yield from (_on_macos if accounts.is_macos else _on_linux)(group, users, accounts, sudo)


def _on_linux(group: str, users: list[str], accounts: Accounts, sudo: str) -> Iterator[str]:
    homes = "/var/lib/stablehand-homes"
    ids = " ".join(f"-K SYS_{id}_MIN={FIRST_ID} -K SYS_{id}_MAX={LAST_ID}" for id in ("UID", "GID"))
    if not accounts.has_group:
        yield f"{sudo}groupadd --system -K SYS_GID_MIN={FIRST_ID} -K SYS_GID_MAX={LAST_ID} {group}"
    yield f"{sudo}install -d -m 755 {homes}"
    yield (
        f"for user in {' '.join(users)}; do\n"
        f"  {sudo}useradd --system --user-group --groups {group} --shell {accounts.nologin} \\\n"
        f"    --create-home --base-dir {homes} --skel /dev/null -K HOME_MODE=0700 \\\n"
        f'    {ids} "$user"\n'
        "done"
    )


def _on_macos(group: str | None, users: list[str], accounts: Accounts, sudo: str) -> Iterator[str]:
    """Yield the commands that make hidden users who cannot sign in with any password."""
    homes = "/private/var/stablehand-homes"
    free_ids = (id for id in itertools.count(FIRST_ID) if id not in accounts.ids)
    if group and not accounts.has_group:
        yield f"{sudo}dseditgroup -o create -i {next(free_ids)} {group}"
    yield f"{sudo}install -d -m 755 {homes}"
    pairs = " ".join(f"{user}:{id}" for user, id in zip(users, free_ids, strict=False))
    record = f'  {sudo}dscl . -create "/Users/$user"'
    join = f'  {sudo}dseditgroup -o edit -a "$user" -t user {group}\n' if group else ""
    yield (
        f"for pair in {pairs}; do\n"
        "  user=${pair%:*} id=${pair#*:}\n"
        f'  {sudo}dseditgroup -o create -i "$id" "$user"\n'
        f'{record} UniqueID "$id"\n'
        f'{record} PrimaryGroupID "$id"\n'
        f"{record} UserShell {accounts.nologin}\n"
        f'{record} NFSHomeDirectory "{homes}/$user"\n'
        f"{record} Password '*'\n"
        f"{record} IsHidden 1\n"
        f"{join}"
        f'  {sudo}install -d -m 700 -o "$id" -g "$id" "{homes}/$user"\n'
        "done"
    )


def _shared_user_commands(user: str, accounts: Accounts, sudo: str) -> Iterator[str]:
    if user in accounts.names:
        return
    if accounts.is_macos:
        yield from _on_macos(None, [user], accounts, sudo)
    else:
        yield f"{sudo}useradd --create-home {user}"


def _install_rule(host: ProcessHost, daemon: str, sudo: str) -> str:
    """Return a command that installs the sudo rule once visudo has accepted it.

    A broken file in /etc/sudoers.d would disable sudo altogether. sudo ignores the draft, because
    its name has a dot.
    """
    name = f"{(host.run_as or '').lstrip('%')}-for-{daemon}".replace(".", "_")
    file = shlex.quote(f"/etc/sudoers.d/{name}")
    return (
        f"echo {shlex.quote(sudo_rule(host, daemon))} |\n"
        f"  {sudo}tee {file}.new >/dev/null &&\n"
        f"  {sudo}chmod 440 {file}.new && {sudo}visudo -cqf {file}.new &&\n"
        f"  {sudo}mv {file}.new {file}"
    )


def _survey(host: ProcessHost, daemon: str) -> Accounts:
    users, groups = pwd.getpwall(), grp.getgrall()
    group = next((group for group in groups if group.gr_name == host.job_group), None)
    members = group_members(group.gr_name) if group else []
    if group and not members and group.gr_gid <= LAST_SYSTEM_GID:
        raise BackendError(
            f"the group {group.gr_name} belongs to the system, and may give its users more rights; "
            "name a new group"
        )
    for account in members:
        if what := "the daemon's own user" if account.pw_name == daemon else why_unfit(account):
            raise BackendError(
                f"the group {host.job_group} holds {account.pw_name}, which is {what}; "
                "name a group that does nothing but run jobs"
            )
    return Accounts(
        names=frozenset({*(user.pw_name for user in users), *(group.gr_name for group in groups)}),
        ids=frozenset({*(user.pw_uid for user in users), *(group.gr_gid for group in groups)}),
        has_group=group is not None,
        members=len(members),
        has_root=os.access(host.root, os.F_OK),
        nologin=(not psutil.MACOS and shutil.which("nologin", path="/usr/sbin:/sbin"))
        or "/usr/bin/false",
        is_macos=psutil.MACOS,
    )
