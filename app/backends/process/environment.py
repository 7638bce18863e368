"""A runner's environment, which its jobs inherit whole. Ours reaches it only by allow-list."""

import os
from collections.abc import Mapping
from pathlib import Path

import psutil

from app.backends.base import GUARD, guarded
from app.backends.process.caches import CONTENTS
from app.backends.process.layout import GUARD_FILES, REFUSAL
from app.backends.process.record import LaunchRecord
from app.backends.process.temporary import TMPDIR
from app.backends.process.user import JobUser
from app.network import Network, job_environment
from app.settings import ProcessHost
from app.settings.inherited import passed_variables

CA_FILE = "ca-bundle.pem"


def home_mode(host: ProcessHost) -> str:
    return host.home or ("account" if psutil.MACOS else "repo")


def account_environment(user: JobUser) -> dict[str, str]:
    account = user.account
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": (user.is_daemon and os.environ.get("HOME")) or account.pw_dir,
        "USER": account.pw_name,
        "LOGNAME": account.pw_name,
        "SHELL": account.pw_shell,
        **({"RUNNER_ALLOW_RUNASROOT": "1"} if account.pw_uid == 0 else {}),
        **passed_variables(os.environ),
    }


def own_home(record: LaunchRecord, host: ProcessHost, given: Mapping[str, str]) -> Path | None:
    """None if the runner has the account's, or the one that `env` names."""
    if home_mode(host) == "account" or "HOME" in given:
        return None
    return record.home / CONTENTS if record.home else record.folder / "_home"


def runner_environment(
    record: LaunchRecord, host: ProcessHost, network: Network, given: Mapping[str, str]
) -> dict[str, str]:
    """`given` is the settings' `env` and the guard's rules."""
    slot, hooks = record.folder.parent, record.layout.hooks
    env = account_environment(JobUser(record.uid))
    env |= job_environment(network, slot / GUARD_FILES / CA_FILE)
    if home := own_home(record, host, given):
        # Java takes its home from the account, whatever HOME says.
        env |= {"HOME": str(home), "GRADLE_USER_HOME": str(home / ".gradle")}
    if record.tools and "AGENT_TOOLSDIRECTORY" not in given:
        env["RUNNER_TOOL_CACHE"] = str(record.tools / CONTENTS)
    if record.temporary and "TMPDIR" not in given:
        env["TMPDIR"] = str(record.temporary / TMPDIR)
        env |= {"STABLEHAND_RENEW_TMPDIR": "1"} if record.persistent else {}
    return guarded(
        {**env, **given},
        str(slot / GUARD_FILES),
        str(slot / REFUSAL),
        started=str(hooks / GUARD),
        completed=str(hooks / "job-completed.sh"),
    )
