"""Stands in for `systemctl` and `launchctl`: it really runs the command in the service's file.

Its first argument names the program, and its state is in $HOME. As launchd does, it has a `gui`
domain only for a user at the desktop, lets `load` succeed whatever happens, returns from `bootout`
before the service has gone, and refuses to `bootstrap` a service that is disabled or still there.
"""

import os
import plistlib
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

HOME = Path.home()
PID, DISABLED = HOME / "service.pid", HOME / "disabled"


def is_running():
    try:
        return bool(Path(f"/proc/{PID.read_text()}/cmdline").read_bytes())
    except OSError:
        return False


def start(command):
    if not (HOME / "broken").exists():
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        PID.write_text(str(subprocess.Popen(command, start_new_session=True, **quiet).pid))


def terminate():
    if is_running():
        os.kill(int(PID.read_text()), signal.SIGTERM)


def systemctl(*words):
    if "start" in words:
        unit = (HOME / ".config/systemd/user/stablehand.service").read_text()
        start(shlex.split(unit.partition("ExecStart=")[2].partition("\n")[0]))
    elif {"stop", "--now"} & set(words):
        terminate()
        while is_running():
            time.sleep(0.02)
    return 0


def launchctl(verb, target, path=None):
    if verb in ("load", "unload"):
        return 0
    if target.startswith("gui/") and not (HOME / "desktop").exists():
        return 125
    if verb == "enable":
        DISABLED.unlink(missing_ok=True)
    elif verb == "bootstrap":
        if is_running() or DISABLED.exists() or Path(path).stat().st_mode & 0o022:
            return 5
        start(plistlib.loads(Path(path).read_bytes())["ProgramArguments"])
    elif target.endswith("/stablehand") and not is_running():
        return 113 if verb == "print" else 3
    elif verb == "bootout":
        terminate()
        return 36
    return 0


if __name__ == "__main__":
    with (HOME / "calls").open("a") as calls:
        print(*sys.argv[1:], file=calls)
    program = {"systemctl": systemctl, "launchctl": launchctl}[sys.argv[1]]
    sys.exit(int(os.getenv("EXIT", "0")) or program(*sys.argv[2:]))
