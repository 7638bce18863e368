"""The folder that the hooks share. Jobs can add to `slots/` and to the log, and change nothing
else, and even that only while admission control is on."""

import contextlib
import os
import re
import stat
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import hooks
from app.job_hooks.files import AdmissionError, read_regular, replace_file
from app.settings import Settings

LOG_NAME = "admission.ndjson"
NO_FOLDER = "The hooks have no folder: set `admission.dir`, or add a process host."
_ENTRY = re.compile(r"(line|slot)\.([0-9]{1,15})\.([1-9][0-9]{0,8})\.[A-Za-z0-9.:-]+")


@dataclass(frozen=True, slots=True)
class SlotFile:
    """A file in `slots/`, as hooks/slots.sh names them."""

    name: str
    has_slot: bool
    number: int  # its place in line, or when it got its slot
    pid: int


@dataclass(frozen=True, slots=True)
class AdmissionLimits:
    """In the order in which hooks/slots.sh reads them."""

    mode: str
    limit: int
    max_wait: int
    slot_ttl: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        admission = settings.admission
        limit = admission.max_concurrent or settings.local_ceiling
        return cls(admission.mode, limit, round(admission.max_wait), round(admission.slot_ttl))


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scripts = path / "hooks"
        self.slots = path / "slots"
        self.log = path / LOG_NAME

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        return cls(settings.admission_dir) if settings.admission_dir else None

    def limits(self) -> AdmissionLimits | None:
        """What the hooks see, if anything."""
        try:
            words = read_regular(self.path / "limits").decode().split()
            mode, limit, max_wait, slot_ttl = (word.partition("=")[2] for word in words)
            return AdmissionLimits(mode, int(limit), int(max_wait), int(slot_ttl))
        except (OSError, ValueError):
            return None

    def publish(self, settings: Settings) -> None:
        """Bring the scripts and the limits up to date. What is already right is not rewritten."""
        limits = AdmissionLimits.of(settings)
        is_on = limits.mode != "off"
        # The folder may be one that the user made, so its mode changes no more than it must.
        _set_mode(self.path, (_own_directory(self.path) | 0o011) & ~0o022)
        _own_directory(self.scripts)
        for script in hooks.FOLDER.glob("*.sh"):
            _keep(self.scripts / script.name, script.read_bytes())
        _own_directory(self.slots)
        # Not sticky, since any user's hook must be able to reap any other's slot.
        _set_mode(self.slots, 0o777 if is_on else 0o755)
        self._keep_log(0o622 if is_on else 0o600)
        line = " ".join(f"{key}={value}" for key, value in asdict(limits).items())
        _keep(self.path / "limits", f"{line}\n".encode())
        if not is_on:
            self._clear_slots()

    def publish_outside_jobs(self, count: int, expiry: float) -> None:
        if count:
            _keep(self.path / "outside", f"jobs={count} until={expiry:.0f}\n".encode())
        else:
            (self.path / "outside").unlink(missing_ok=True)

    def entries(self) -> list[SlotFile]:
        """In order of arrival. Only names are read, so it does not matter what the files are."""
        matches = filter(None, (_ENTRY.fullmatch(path.name) for path in self.slots.glob("*")))
        found = [SlotFile(m[0], m[1] == "slot", int(m[2]), int(m[3])) for m in matches]
        return sorted(found, key=lambda entry: (entry.number, entry.pid))

    def rotate_log(self) -> None:
        """There is a log at every moment, since the hooks could not make one."""
        previous = self.log.with_name(f"{LOG_NAME}.1")
        previous.unlink(missing_ok=True)
        previous.hardlink_to(self.log)
        replace_file(self.log, b"", stat.S_IMODE(previous.lstat().st_mode))
        previous.chmod(0o600)

    def _keep_log(self, mode: int) -> None:
        if self.log.is_file() and not self.log.is_symlink():
            _set_mode(self.log, mode)
        else:
            replace_file(self.log, b"", mode)

    def _clear_slots(self) -> None:
        for entry in self.entries():
            with contextlib.suppress(OSError):
                (self.slots / entry.name).unlink()


def _own_directory(path: Path) -> int:
    """Makes it if need be, and returns its mode."""
    for missing in reversed([step for step in (path, *path.parents) if not os.path.lexists(step)]):
        missing.mkdir(exist_ok=True)
        missing.chmod(0o755)  # whatever the umask, other users' runners must get through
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
    """As /tmp is, whose mode is not ours to change."""
    return bool(found.st_mode & stat.S_ISVTX)


def _keep(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):
        if read_regular(path) == content:
            return
    replace_file(path, content, 0o644)
