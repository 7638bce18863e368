"""The scripts that a hand-registered runner's `.env` names. They lie in a folder beside that file.

A listener reads `.env` only when it starts, and fails each job whose hook is missing. So whatever a
running listener still calls must stay after the hooks are uninstalled, until it is restarted.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import hooks
from app.files import read_regular, write_atomically
from app.job_hooks.files import AdmissionError

_SOURCES = {
    "job-started.sh": "wrapper.sh",
    "job-completed.sh": "wrapper.sh",
    "common.sh": "common.sh",
}


class Wrappers:
    def __init__(self, env_file: Path) -> None:
        self.folder = env_file.with_name(".stablehand")
        # This file lists one folder on each line.
        self._needed = self.folder / "needed-until-restart"

    def install(self) -> None:
        self._make_folder()
        for name, source in _SOURCES.items():
            if self._read(self.folder / name) != hooks.SCRIPTS[source]:
                write_atomically(
                    self.folder / name, hooks.SCRIPTS[source].encode(), mode=0o644, durable=True
                )

    def keep_until_restart(self, scripts: Path, started_before: Callable[[float], bool]) -> None:
        """Record that a running listener calls the hooks in the folder `scripts`."""
        self._make_folder()
        folders = {str(self.folder), str(scripts), *self.still_needed(started_before)}
        write_atomically(
            self._needed, os.fsencode("\n".join(sorted(folders))), mode=0o644, durable=True
        )

    def still_needed(self, started_before: Callable[[float], bool]) -> list[str]:
        """Return the folders of scripts that a running listener still calls.

        `started_before` tells whether any listener has been running since before a given time.
        """
        listed = self._read(self._needed)
        return (
            listed.splitlines() if listed and started_before(self._needed.stat().st_mtime) else []
        )

    def remove(self) -> None:
        if self.folder.is_dir() and not self.folder.is_symlink():
            for path in (self._needed, *(self.folder / name for name in _SOURCES)):
                path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Somebody has put a file of their own there.
                self.folder.rmdir()

    def _make_folder(self) -> None:
        self.folder.mkdir(exist_ok=True)
        if self.folder.is_symlink():
            raise AdmissionError(f"{self.folder} is a link; remove it.")
        self.folder.chmod(0o755)

    @staticmethod
    def _read(path: Path) -> str | None:
        with contextlib.suppress(OSError):
            return os.fsdecode(read_regular(path))
        return None
