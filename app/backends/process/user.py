"""Acts as the user that jobs run as, so that nothing a job left is handled with our rights."""

import asyncio
import contextlib
import os
import pwd
import shlex
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hooks
from app.backends.output import tail
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost
from app.tasks import in_own_thread

SHELL = ("/bin/sh", "-s")
SUDO_SHELL = ("/usr/bin/env", "-i", *SHELL)
_FUNCTIONS = hooks.SCRIPTS["leftovers.sh"] + Path(__file__).with_name("user.sh").read_text("utf-8")


def sudo_rule(host: ProcessHost, daemon: str | None = None) -> str:
    """Return a sudoers line, valid for sudo-rs too, that allows one command as the job users."""
    daemon = daemon or JobUser.daemon().account.pw_name
    return f"{daemon} ALL=({host.run_as}) NOPASSWD: {' '.join(SUDO_SHELL)}"


def script(*calls: Sequence[object]) -> bytes:
    """Return a script that calls functions of user.sh.

    The calls are in braces, so a script that is cut short does nothing.
    """
    chain = " && ".join(shlex.join(map(str, call)) for call in calls)
    return os.fsencode(f"{_FUNCTIONS}\n{{ {chain}; }} </dev/null\n")


def exports(environment: Mapping[str, str]) -> str:
    """Quote variables as the EXPORTS argument of a function in user.sh."""
    return shlex.join(f"{name}={value}" for name, value in environment.items())


@dataclass(frozen=True, slots=True)
class JobUser:
    uid: int

    @classmethod
    def daemon(cls) -> "JobUser":
        return cls(os.geteuid())

    @property
    def is_daemon(self) -> bool:
        return self.uid == os.geteuid()

    @property
    def needs_sudo(self) -> bool:
        return not self.is_daemon and os.geteuid() != 0

    @property
    def account(self) -> pwd.struct_passwd:
        try:
            return pwd.getpwuid(self.uid)
        except KeyError:
            raise BackendError(f"user id {self.uid} has no account") from None

    @property
    def name(self) -> str:
        """Return a name for messages, even if the account has been deleted."""
        try:
            return self.account.pw_name
        except BackendError:
            return f"user id {self.uid}"

    @property
    def home(self) -> str:
        """Return the account's own home folder, which is not usually a job's HOME."""
        return (self.is_daemon and os.environ.get("HOME")) or self.account.pw_dir

    def shell(self) -> tuple[list[str], dict[str, Any]]:
        """Return the command and Popen options for this user's shell, which reads a `script`."""
        options: dict[str, Any] = {"start_new_session": True}
        if self.needs_sudo:
            return ["sudo", "-n", "-u", self.account.pw_name, *SUDO_SHELL], options
        if not self.is_daemon:
            account = self.account
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
            options |= {"user": self.uid, "group": account.pw_gid, "extra_groups": groups}
        return [*SHELL], options | {"env": {}}

    async def call(self, function: str, *arguments: object, inside: Path = Path("/")) -> str:
        """Call a function of user.sh as this user, and return what it prints."""
        command, options = self.shell()
        return await run(command, script((function, *arguments)), cwd=inside, **options)

    async def kill_groups(self, groups: Collection[int]) -> None:
        """Kill process groups, if possible without a shell, as a job may have every pid."""
        if self.is_daemon:
            for group in groups:
                with contextlib.suppress(OSError):
                    os.killpg(group, signal.SIGKILL)
        else:
            await self.call("kill_groups", *groups)

    async def kill_everything(self) -> None:
        """Kill all of this user's processes. The caller must hold the user's lease."""
        # The shell itself can be killed first, by a job or by macOS. Callers look at what is left.
        with contextlib.suppress(BackendError):
            await self.call("kill_everything", self.uid)


def keep_ignored_signals_from_children() -> None:
    """Replace each ignored signal with a handler that does nothing.

    Under `nohup` or a script's `&` the daemon ignores some signals. A child shell would inherit
    that and could not undo it, whereas `exec` resets a handler.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


async def run(command: list[str], stdin_bytes: bytes = b"", **options: Any) -> str:
    """Return what a command prints. If the command fails, raise its error output.

    A thread is used because asyncio's subprocesses block the loop for each fork, which is slow on a
    busy machine.
    """
    finished: asyncio.Future[subprocess.CompletedProcess[bytes]] = in_own_thread(
        lambda: subprocess.run(command, input=stdin_bytes, capture_output=True, **options)
    )
    try:
        process = await asyncio.shield(finished)
    except asyncio.CancelledError:
        # sudo cannot be killed, so give it a moment to let go of the files that it works on.
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(5):
                await finished
        raise
    if process.returncode:
        complaint = tail(process.stderr.decode(errors="replace")).splitlines()[:3]
        raise BackendError("; ".join(complaint) or f"{command[0]} ended with {process.returncode}")
    return process.stdout.decode(errors="replace")
