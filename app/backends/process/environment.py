"""A runner's environment, which its jobs inherit whole. Ours reaches it only by allow-list."""

import os
import pwd
from collections.abc import Mapping
from pathlib import Path

from app.backends.base import GUARD

_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_ALLOWED = (
    *("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "no_proxy", "NO_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_PERSONAL = ("HOME", "TMPDIR")  # of no use to another user


def inherited(ours: Mapping[str, str], account: pwd.struct_passwd) -> dict[str, str]:
    # A proxy's address is passed on only if it holds no password.
    allowed = [*_ALLOWED, *(name for name in _PROXIES if "@" not in ours.get(name, ""))]
    if account.pw_uid == os.geteuid():
        allowed += _PERSONAL
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": account.pw_dir,
        "USER": account.pw_name,
        "LOGNAME": account.pw_name,
        "SHELL": account.pw_shell,
        **({"RUNNER_ALLOW_RUNASROOT": "1"} if account.pw_uid == 0 else {}),
        **{name: ours[name] for name in allowed if name in ours},
    }


def enforced(hooks: Path) -> dict[str, str]:
    """What no setting overrides."""
    return {
        "ACTIONS_RUNNER_HOOK_JOB_STARTED": str(hooks / GUARD),
        "ACTIONS_RUNNER_HOOK_JOB_COMPLETED": str(hooks / "job-completed.sh"),
        "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE": "1",
    }
