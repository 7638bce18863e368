"""Maintains the folder that a machine's job hooks share.

While admission control is on, jobs can write to `slots/` and to the log. They can never change
anything else in the folder.
"""

import contextlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path

import psutil

import hooks
from app.backends.machine.processes import UNREADABLE
from app.files import read_regular, write_atomically
from app.job_hooks.files import AdmissionError
from app.job_hooks.policy import parse_limits
from app.job_hooks.queue import SlotFile
from app.planner.hook_queue import AdmissionLimits

LOG_NAME = "admission.ndjson"
_PUBLISHED = ("limits", "priorities", "sizes", "outside", LOG_NAME, f"{LOG_NAME}.1")
NO_FOLDER = "The hooks have no folder: set `admission.dir`, or add a process host."


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scripts = path / "hooks"
        self.slots = path / "slots"
        self.log = path / LOG_NAME

    def limits(self) -> AdmissionLimits | None:
        """Return the limits that the hooks read, or None if the file is missing or malformed."""
        try:
            return parse_limits(read_regular(self.path / "limits").decode())
        except (OSError, ValueError):
            return None

    def publish(self, files: Mapping[str, str], is_on: bool) -> None:
        """Write the scripts and `files` to the folder, skipping each file that is up to date."""
        # The folder may be one that the user made, so its mode changes no more than it must.
        _set_mode(self.path, (_own_directory(self.path) | 0o011) & ~0o022)
        _own_directory(self.scripts)
        for name, text in hooks.SCRIPTS.items():
            _keep(self.scripts / name, text.encode())
        _own_directory(self.slots)
        # `slots/` is not sticky, since any user's hook must be able to reap another user's slot.
        _set_mode(self.slots, 0o777 if is_on else 0o755)
        self._keep_log(0o622 if is_on else 0o600)
        for name, text in files.items():
            _keep(self.path / name, text.encode(errors="replace"))
        if not is_on:
            self._clear_slots()

    def remove(self, keep_scripts: bool) -> None:
        """Remove only Stablehand's own files, since the user may have made the folder."""
        if not os.path.lexists(self.path):
            return
        _own_directory(self.path)
        for name in _PUBLISHED:
            (self.path / name).unlink(missing_ok=True)
        self._clear_slots()
        for name in () if keep_scripts else hooks.SCRIPTS:
            (self.scripts / name).unlink(missing_ok=True)
        for folder in (self.slots, self.scripts, self.path):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def entries(self) -> list[SlotFile]:
        """List the files in `slots/`. No file is opened, so a job cannot plant a harmful one."""
        found = filter(None, (SlotFile.parse(path.name) for path in self.slots.glob("*")))
        return sorted(found, key=lambda entry: (entry.place or entry.since, entry.pid))

    def live_entries(self) -> list[SlotFile]:
        """Leave out the files of dead jobs, which stay in `slots/` until a hook removes them."""
        return list(filter(_is_alive, self.entries()))

    def rotate_log(self) -> None:
        """Start a new log without a moment in which none exists, since hooks cannot create it."""
        previous = self.log.with_name(f"{LOG_NAME}.1")
        previous.unlink(missing_ok=True)
        previous.hardlink_to(self.log)
        write_atomically(self.log, b"", mode=stat.S_IMODE(previous.lstat().st_mode))
        previous.chmod(0o600)

    def _keep_log(self, mode: int) -> None:
        if self.log.is_file() and not self.log.is_symlink():
            _set_mode(self.log, mode)
        else:
            write_atomically(self.log, b"", mode=mode)

    def _clear_slots(self) -> None:
        for entry in self.entries():
            with contextlib.suppress(OSError):
                (self.slots / entry.name).unlink()


def _is_alive(entry: SlotFile) -> bool:
    try:
        process = psutil.Process(entry.pid)
        # The slack is needed because `since` and the machine's boot time are in whole seconds.
        is_reused = bool(entry.since) and process.create_time() > entry.since + 3
        return process.status() != psutil.STATUS_ZOMBIE and not is_reused
    except UNREADABLE:
        return psutil.pid_exists(entry.pid)


def _own_directory(path: Path) -> int:
    """Create the folder if it is missing, check that we own it, and return its mode."""
    for missing in reversed([step for step in (path, *path.parents) if not os.path.lexists(step)]):
        missing.mkdir(exist_ok=True)
        missing.chmod(0o755)  # Other users' runners must be able to enter, whatever the umask is.
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or _is_sticky(found):
        raise AdmissionError(
            f"{path} is not a folder of Stablehand's own. Run this as the daemon's user, or set "
            "`admission.dir` to a new folder."
        )
    return stat.S_IMODE(found.st_mode)


def _set_mode(path: Path, mode: int) -> None:
    if stat.S_IMODE(path.lstat().st_mode) != mode:
        path.chmod(mode)


def _is_sticky(found: os.stat_result) -> bool:
    """A sticky folder is a shared one such as /tmp, whose mode we must not change."""
    return bool(found.st_mode & stat.S_ISVTX)


def _keep(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):
        if read_regular(path) == content:
            return
    write_atomically(path, content, mode=0o644, durable=True)
