"""Installs, starts and stops the service with systemd or launchd."""

import os
import shlex
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from getpass import getuser
from pathlib import Path

from app.cli import units
from app.cli.common import Failure

SYSTEM_UNITS = Path("/etc/systemd/system")
LAUNCH_DAEMONS = Path("/Library/LaunchDaemons")
_UNIT = "stablehand.service"
_BOOTOUT_SECONDS = 30  # launchd kills a service that has not ended after 20.


class Manager(ABC):
    program: str
    path: Path
    log: str  # This is the log's file, or the command that shows the log.
    lifetime: str  # This sentence tells the user when the service runs.

    def __init__(self, is_system: bool) -> None:
        self.is_system = is_system

    @abstractmethod
    def text(self, command: Sequence[str], environment: Mapping[str, str]) -> str: ...

    @abstractmethod
    def command(self) -> list[str]:
        """Return the command in the installed file, or no words if the file holds none."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Return once the daemon has ended, and at once if it was not running."""

    def install(self, text: str) -> None:
        self._run("mkdir", "-p", str(self.path.parent))
        self._run("tee", str(self.path), text=text)
        self._run("chmod", "644", str(self.path))  # launchd refuses a file that a group may write.

    def remove(self) -> None:
        """Stop the service and delete its file. Runners go on."""
        self.stop()
        self._run("rm", str(self.path))

    def _run(self, *words: str, text: str = "", check: bool = True) -> None:
        command = ["sudo", *words] if self.is_system and os.geteuid() else words
        done = subprocess.run(command, input=text, text=True, stdout=subprocess.DEVNULL)
        if check and done.returncode:
            raise Failure(f"`{shlex.join(command)}` failed.")


class Systemd(Manager):
    program = "systemctl"

    def __init__(self, is_system: bool) -> None:
        import platformdirs

        super().__init__(is_system)
        if is_system:
            self.path = SYSTEM_UNITS / _UNIT
            self.log = "journalctl -u stablehand"
            self.lifetime = "It starts at boot."
        else:
            self.path = platformdirs.user_config_path() / "systemd/user" / _UNIT
            self.log = "journalctl --user -u stablehand"
            self.lifetime = (
                "To start it at boot and keep it and its jobs after you log out: "
                "loginctl enable-linger"
            )

    def text(self, command: Sequence[str], environment: Mapping[str, str]) -> str:
        return units.systemd_unit(command, environment, getuser() if self.is_system else None)

    def command(self) -> list[str]:
        return units.systemd_command(self.path.read_text(errors="surrogateescape"))

    def install(self, text: str) -> None:
        super().install(text)
        self._systemctl("daemon-reload")
        self._systemctl("enable", _UNIT)

    def start(self) -> None:
        self._systemctl("start", _UNIT)

    def stop(self) -> None:
        self._systemctl("stop", _UNIT)

    def remove(self) -> None:
        self._systemctl("disable", "--now", _UNIT)
        self._run("rm", str(self.path))

    def _systemctl(self, *words: str) -> None:
        self._run("systemctl", *([] if self.is_system else ["--user"]), *words)


class Launchd(Manager):
    """This avoids `launchctl load` and `unload`, which exit with 0 when they fail."""

    program = "launchctl"

    def __init__(self, is_system: bool) -> None:
        super().__init__(is_system)
        folder = LAUNCH_DAEMONS if is_system else Path.home() / "Library/LaunchAgents"
        self.path = folder / f"{units.LAUNCHD_LABEL}.plist"
        self._log_file = Path.home() / "Library/Logs/stablehand.log"
        self.log = str(self._log_file)
        self._domain = "system" if is_system else f"gui/{os.getuid()}"
        self._service = f"{self._domain}/{units.LAUNCHD_LABEL}"
        self.lifetime = (
            "It starts at boot. Its jobs have no desktop and no login keychain."
            if is_system
            else "It runs while you are logged in at the desktop."
        )

    def text(self, command: Sequence[str], environment: Mapping[str, str]) -> str:
        user = getuser() if self.is_system else None
        return units.launchd_plist(command, environment, self._log_file, user)

    def command(self) -> list[str]:
        return units.launchd_command(self.path.read_bytes())

    def install(self, text: str) -> None:
        if not self.is_system and not _launchd_has(self._domain):
            raise Failure(
                f"a LaunchAgent runs only in a desktop session, and {getuser()} has none. Log in "
                "at the Mac's screen, or add --system for a LaunchDaemon, which starts at boot."
            )
        # The daemon could not open a log that launchd had made as root.
        self._log_file.parent.mkdir(parents=True, exist_ok=True)
        self._log_file.touch(mode=0o600)
        super().install(text)
        self._run("launchctl", "enable", self._service)

    def start(self) -> None:
        self._run("launchctl", "bootstrap", self._domain, str(self.path))

    def stop(self) -> None:
        """`bootout` may return before the service has gone, and until then `bootstrap` fails."""
        if _launchd_has(self._service):
            self._run("launchctl", "bootout", self._service, check=False)
        deadline = time.monotonic() + _BOOTOUT_SECONDS
        while _launchd_has(self._service):
            if time.monotonic() > deadline:
                raise Failure(f"`launchctl bootout {self._service}` did not stop the service.")
            time.sleep(0.1)


def manager_for(is_system: bool) -> Manager:
    return Launchd(is_system) if sys.platform == "darwin" else Systemd(is_system)


def _launchd_has(target: str) -> bool:
    return subprocess.run(["launchctl", "print", target], capture_output=True).returncode == 0
