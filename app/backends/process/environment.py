"""Builds a runner's environment, which jobs inherit.

Only allow-listed daemon variables enter it.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import psutil

from app.backends.base import GUARD, guarded
from app.backends.caches import RECEIPT_VARIABLE
from app.backends.process.accounts import can_log_in
from app.backends.process.layout import GUARD_FILES, HOME, RECEIPT, REFUSAL, TOOLS
from app.backends.process.record import LaunchRecord
from app.backends.process.temporary import TMPDIR
from app.backends.process.user import JobUser
from app.network import Network, job_environment
from app.settings import ProcessHost
from app.settings.inherited import passed_variables

CA_FILE = "ca-bundle.pem"


def home_mode(host: ProcessHost) -> str:
    return host.home or ("account" if psutil.MACOS and not host.job_group else "fresh")


def account_environment(user: JobUser) -> dict[str, str]:
    account = user.account
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": user.home,
        "USER": account.pw_name,
        "LOGNAME": account.pw_name,
        "SHELL": account.pw_shell if can_log_in(account) else "/bin/sh",
        **({"RUNNER_ALLOW_RUNASROOT": "1"} if account.pw_uid == 0 else {}),
        **passed_variables(os.environ),
    }


def link_targets(host: ProcessHost, user: JobUser) -> dict[str, Path]:
    """Return where each of `home_links` leads, by its path in a job's home."""
    homes = {link: f"~{link.owner}" if link.owner else user.home for link in host.links}
    # For an unknown user, Path.expanduser would raise. This returns a path that does not exist.
    return {link.path: Path(os.path.expanduser(home), link.path) for link, home in homes.items()}  # noqa: PTH111


def runner_environment(
    record: LaunchRecord, host: ProcessHost, network: Network, given: Mapping[str, str]
) -> dict[str, str]:
    """Return a runner's variables. `given` holds the settings' `env` and the guard's rules."""
    shared, hooks = record.guard_folder, record.layout.hooks
    env = account_environment(JobUser(record.uid))
    env |= job_environment(network, shared / GUARD_FILES / CA_FILE)
    if "HOME" not in given:
        env["HOME"] = str(record.folder / HOME)
        # Java takes its home from the account, whatever HOME says.
        if home_mode(host) != "account":
            env["GRADLE_USER_HOME"] = f"{env['HOME']}/.gradle"
    if "tools" in record.kept:
        env["RUNNER_TOOL_CACHE"] = str(record.folder / TOOLS)
    ours = {RECEIPT_VARIABLE: str(record.folder / RECEIPT)} if record.kept else {}
    if record.persistent:
        ours["STABLEHAND_KILL_LEFTOVERS"] = "user" if record.owns_user else "marked"
    if record.temporary and "TMPDIR" not in given:
        env["TMPDIR"] = str(record.temporary / TMPDIR)
        env |= {"STABLEHAND_RENEW_TMPDIR": "1"} if record.persistent else {}
    return guarded(
        {**env, **given, **ours},
        str(shared / GUARD_FILES),
        str(shared / REFUSAL),
        started=str(hooks / GUARD),
        completed=str(hooks / "job-completed.sh"),
    )
