"""Writes a systemd unit or a launchd plist. Under both, a restart leaves running jobs alone."""

import plistlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.parsers.expat import ExpatError

LAUNCHD_LABEL = "stablehand"

_SYSTEMD = """\
[Unit]
Description=Stablehand, autoscaler of GitHub Actions runners
Wants=network-online.target
After=network-online.target

[Service]
Type=exec
{settings}
ExecReload=kill -HUP $MAINPID
Restart=always
RestartSec=5
# Runners outlive the daemon, which adopts them when it returns.
KillMode=process
# A job that runs out of memory must not stop the daemon.
OOMPolicy=continue
# The daemon gives each runner a cgroup, with its own limit on processes.
Delegate=yes
TasksMax=infinity
# systemd cannot restart the daemon while its cgroup delegates controllers, so release them.
ExecStopPost=-/bin/sh -c {release}
# Jobs inherit sandboxing options, and most of those also stop the sudo that run_as needs.
# Virtual machines need /dev/kvm, /dev/net/tun and user namespaces, which others would take away.
NoNewPrivileges=no

[Install]
WantedBy={target}
"""
# systemd runs this command in `.control`, a child of a delegated unit's cgroup. The daemon enables
# the controllers again when it starts.
_RELEASE_CONTROLLERS = (
    "own=$(grep '^0::.*/[.]control$' /proc/self/cgroup) && "
    "cd /sys/fs/cgroup/${own#0::}/.. && find . -depth -type d | while read -r each; "
    "do echo -cpu -memory -pids >$each/cgroup.subtree_control; done"
)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "%": "%%"})


def systemd_unit(command: Sequence[str], environment: Mapping[str, str], user: str | None) -> str:
    """Return a system unit that runs as `user`, or a user unit if `user` is None."""
    program, *arguments = command
    # systemd expands variables in a command's arguments, and nowhere else.
    words = [program, *(argument.replace("$", "$$") for argument in arguments)]
    settings = [f"User={user}"] if user else []
    settings.append(f"ExecStart={' '.join(map(_quoted, words))}")
    settings += [f"Environment={_quoted(f'{name}={text}')}" for name, text in environment.items()]
    target = "multi-user.target" if user else "default.target"
    release = _quoted(_RELEASE_CONTROLLERS.replace("$", "$$"))
    return _SYSTEMD.format(settings="\n".join(settings), release=release, target=target)


def systemd_command(unit: str) -> list[str]:
    """Read back the command that `systemd_unit` wrote."""
    line = "".join(re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE)[-1:])
    words = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', line)
    return [re.sub(r"\\.|%%|\$\$", _unescaped, quoted or bare) for quoted, bare in words]


def launchd_command(plist: bytes) -> list[str]:
    try:
        return list(plistlib.loads(plist)["ProgramArguments"])
    except (ExpatError, ValueError, LookupError, TypeError):
        return []


def launchd_plist(
    command: Sequence[str], environment: Mapping[str, str], log: Path, user: str | None
) -> str:
    """Return a LaunchDaemon that runs as `user`, or a LaunchAgent if `user` is None."""
    service = {
        "Label": LAUNCHD_LABEL,
        **({"UserName": user} if user else {}),
        "ProgramArguments": [*command, "--log-file", str(log)],
        "EnvironmentVariables": dict(environment),
        "RunAtLoad": True,
        "KeepAlive": True,
        "AbandonProcessGroup": True,
        # Under any other type, macOS throttles the CPU and disk of every job.
        "ProcessType": "Interactive",
        "StandardOutPath": str(log),
        "StandardErrorPath": str(log),
    }
    return plistlib.dumps(service).decode()


def _quoted(word: str) -> str:
    return f'"{word.translate(_ESCAPES)}"'


def _unescaped(escape: re.Match[str]) -> str:
    return {r"\n": "\n", r"\r": "\r"}.get(escape[0], escape[0][1])
