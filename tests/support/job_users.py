"""Throw-away groups of job users, and the PID namespace in which tests may kill by user."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.needs import need, program

_INSIDE = "TESTS_HAVE_OWN_PID_NAMESPACE"


def in_own_pid_namespace():
    return _INSIDE in os.environ


def with_own_pid_namespace(*command):
    """Return a command that sees only its own processes. The shell reaps their orphans."""
    need(sys.platform == "linux" and os.geteuid() == 0, "root on Linux, to make users")
    unshare = [program("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child"]
    need(not subprocess.run([*unshare, "true"]).returncode, "the right to make pid namespaces")
    return [*unshare, "env", f"{_INSIDE}=1", "sh", "-c", '"$@"; exit $?', "sh", *map(str, command)]


def move_to_own_pid_namespace():
    """Start this program again in a PID namespace, unless it is in one."""
    if not in_own_pid_namespace():
        command = with_own_pid_namespace(sys.executable, *sys.orig_argv[1:])
        os.execv(command[0], command)


def run(*command):
    subprocess.run([program(command[0]), *map(str, command[1:])], check=True, capture_output=True)


@contextlib.contextmanager
def account(role, *options):
    """Its id is far from those of this machine's people and of containers' users."""
    name = f"sh-{role}-{secrets.token_hex(4)}"
    run("useradd", "-l", "-U", "-K", "UID_MIN=52000", "-K", "GID_MIN=52000", *options, name)
    try:
        yield name
    finally:
        subprocess.run([program("userdel"), "-f", name], capture_output=True)


class Group(NamedTuple):
    name: str
    users: list[str]
    homes: Path

    @property
    def run_as(self):
        return f"%{self.name}"


@contextlib.contextmanager
def job_group(count):
    assert in_own_pid_namespace(), "Its users' processes are killed, so it needs a PID namespace."
    name = f"sh-group-{secrets.token_hex(4)}"
    with contextlib.ExitStack() as cleanup:
        homes = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/lib")))
        homes.chmod(0o755)
        run("groupadd", "-K", "GID_MIN=52000", name)
        cleanup.callback(run, "groupdel", name)
        options = "-G", name, "-s", "/usr/sbin/nologin", "-m", "-b", homes
        users = [cleanup.enter_context(account("job", *options)) for _ in range(count)]
        yield Group(name, users, homes)


@contextlib.contextmanager
def open_folder():
    """Unlike pytest's own folders, other users can list this one."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)
        yield folder
