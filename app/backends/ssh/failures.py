"""Tells from the SSH client's output why a machine cannot be used, and gives the fix."""

import re
import shlex
from typing import Literal

from app.backends.ssh.protocol import Edition
from app.logs import inert
from app.network import local_network_advice
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import BaseHost

Topic = Literal[
    "no-client",
    "no-route",
    "changed-host-key",
    "unknown-host-key",
    "login-refused",
    "not-installed",
    "not-on-path",
    "other-version",
    "no-agent",
    "lost",
    "bad-reply",
]

SSH_FAILED, NOT_FOUND = 255, 127  # These are exit codes of ssh and of the shell.
_UNREACHABLE = r"(?m)^(ssh: (connect to host|Could not resolve)|channel \d+: open failed).*"
_HUNG_UP = r"(?m)^(kex_exchange_identification|Connection timed out).*"


class SshError(BackendError):
    def __init__(self, topic: Topic, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.topic = topic
        self.fix = fix

    def again(self) -> "SshError":
        """Return a copy, because an exception that is raised often keeps every traceback."""
        return SshError(self.topic, str(self), self.fix)


def no_client(error: Exception) -> SshError:
    detail = f"The `ssh` command cannot be run here ({error})."
    return SshError("no-client", detail, "Install OpenSSH's client, and put it on the PATH.")


def not_connected(host: BaseHost, exit_code: int | None, said: str) -> SshError:
    """Explain a failure to connect. `exit_code` is None if the client had to be stopped."""
    if exit_code == SSH_FAILED:
        return _not_logged_in(host, said)
    if exit_code == NOT_FOUND:
        detail = f"`{host.agent_command}` was not found on {host.ssh}."
        fix = f"Install Stablehand {Edition.ours().version} there, as you did here."
        return SshError("not-installed", detail, fix)
    outcome = "did not answer in time" if exit_code is None else f"exited with code {exit_code}"
    detail = f"`{host.agent_command}` on {host.ssh} {outcome}{_quoted(said)}."
    fix = (
        f"Run `{_by_hand(host)} {shlex.quote(host.agent_command)}` as the daemon's user. It must "
        "print a line that starts with stablehand-agent, and no shell profile may wait for input."
    )
    return SshError("no-agent", detail, fix)


def not_on_path(host: BaseHost, program: str) -> SshError:
    detail = f"{host.ssh} has {program}, but not on the PATH that commands get over SSH."
    return SshError("not-on-path", detail, f'Set `agent_command = "{program} agent"`.')


def other_version(host: BaseHost, theirs: Edition) -> SshError:
    ours = Edition.ours().version
    which = "another build of " * (theirs.version == ours) + f"Stablehand {theirs.version}"
    detail = f"{host.ssh} has {which}, which cannot start runners for this daemon's {ours}."
    return SshError("other-version", detail, f"{_upgrade()} Running jobs carry on.")


def lost(host: BaseHost, how: str) -> SshError:
    fix = "Check that the machine is awake and on the network. Its jobs carry on meanwhile."
    return SshError("lost", f"The connection to {host.ssh} {how}.", fix)


def bad_reply(host: BaseHost, what: str) -> SshError:
    detail = f"The agent on {host.ssh} gave a reply that cannot be right: {inert(what[:200])}."
    fix = "Install Stablehand there again. If a job could have changed it, distrust that account."
    return SshError("bad-reply", detail, fix)


def _not_logged_in(host: BaseHost, said: str) -> SshError:
    if "IDENTIFICATION HAS CHANGED" in said:
        fix = (
            "Find out why. If the machine was set up anew, remove the old key with `ssh-keygen -R`"
            f", and run `{_by_hand(host)}` as the daemon's user to accept the new one."
        )
        return SshError("changed-host-key", f"The host key of {host.ssh} has changed.", fix)
    if "Host key verification failed" in said:
        detail = f"The host key of {host.ssh}, or of a jump host on the way, is not known here."
        fix = f"Run `{_by_hand(host)}` as the daemon's user, check the fingerprint, and accept it."
        return SshError("unknown-host-key", detail, fix)
    if re.search(r"Permission denied \(|Too many authentication failures", said):
        fix = (
            f"Run `{_by_hand(host, 'ssh-copy-id')}` as the daemon's user. "
            "The key needs no passphrase, or an ssh-agent that the daemon can reach."
        )
        return SshError("login-refused", f"{host.ssh} refused the login{_quoted(said)}.", fix)
    if found := re.search(_UNREACHABLE, said) or re.search(_HUNG_UP, said):
        fix = "Check the machine's name, and that it is awake and runs sshd (macOS: Remote Login)."
        if "No route to host" in said and (advice := local_network_advice()):
            fix = f"{advice}. {fix}"
        return SshError("no-route", f"{host.ssh} cannot be reached{_quoted(found[0])}.", fix)
    fix = f"Run `{_by_hand(host)}` as the daemon's user, and correct what it complains of."
    return SshError("no-agent", f"ssh to {host.ssh} failed{_quoted(said)}.", fix)


def _upgrade() -> str:
    return f"Install Stablehand {Edition.ours().version} there, from the same source as here."


def _by_hand(host: BaseHost, program: str = "ssh") -> str:
    config = ["-F", str(host.ssh_config_file)] if host.ssh_config_file else []
    return shlex.join([program, *config, str(host.ssh)])


def _quoted(said: str) -> str:
    """Return the last line of the output in brackets, or nothing if there is no output."""
    line = said.strip().rpartition("\n")[2].rstrip(".")
    return f" ({inert(line[:200])})" if line else ""
