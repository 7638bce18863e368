"""The commands, for a person to run, after which jobs can run as a user of their own."""

import os
import pwd
import shlex
import sys

from app.backends.process import sudo_rule
from app.settings import ProcessHost

_SUDOERS = "/etc/sudoers.d/stablehand"


def daemon_user() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name


def commands(host: ProcessHost) -> str:
    """Those still to be run. A folder that exists is never given a new owner."""
    lines = []
    if host.run_as not in {account.pw_name for account in pwd.getpwall()}:
        if sys.platform == "darwin":
            lines.append(f"sudo sysadminctl -addUser {host.run_as}")
            lines.append(f"sudo createhomedir -c -u {host.run_as}")
        else:
            lines.append(f"sudo useradd --create-home {host.run_as}")
    if not os.access(host.root, os.F_OK):
        lines.append(f"sudo install -d -m 755 -o {daemon_user()} {shlex.quote(str(host.root))}")
    if os.geteuid() != 0:  # root needs no rule
        # visudo checks the rule, since a wrong file there would disable sudo altogether.
        rule = shlex.quote(sudo_rule(host))
        lines.append(f"echo {rule} |\n  sudo VISUAL='tee -a' visudo -f {_SUDOERS}")
    return "\n".join(lines)
