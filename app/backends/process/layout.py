"""Names the folders under a host's `root`. Jobs cannot write to these folders themselves.

Whatever the job user owns sits inside a folder of the daemon's. So the daemon can move it, or shut
jobs out of it, without looking inside and without privileges.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import hooks
from app.files import write_atomically

# A runner's slot holds these two folders. Only the first belongs to the job user.
RUNNER = "runner"
# Only the daemon can list this folder, which holds one folder with a secret name.
UNLISTED = "guard"

# The folder with the secret name holds these entries.
GUARD_FILES = "files"
REFUSAL = "refusal"

# A runner's own folder holds these entries. actions/cache stores a path as seen from the workspace,
# so HOME must be at the same place in every runner.
HOME = "_home"
TOOLS = "_work/_tool"
RECEIPT = ".receipt"

PERSISTENT = "persistent"
LEASES = "users"  # This lies in `root` itself, where all hosts see it.


@dataclass(frozen=True, slots=True)
class Layout:
    home: Path

    @classmethod
    def of(cls, root: Path, host: str, install_id: str) -> "Layout":
        return cls(real(root / f"{host}-{install_id}"))

    @property
    def packages(self) -> Path:
        return self.home / "packages"

    @property
    def hooks(self) -> Path:
        return self.home / "hooks"

    @property
    def slots(self) -> Path:
        """This folder holds the slots of ephemeral runners."""
        return self.home / "slots"

    @property
    def persistent(self) -> Path:
        """This folder holds a slot for each persistent runner, under the runner's name."""
        return self.home / PERSISTENT

    @property
    def caches(self) -> Path:
        """This folder holds the archives of homes and tool caches. Jobs cannot enter it."""
        return self.home / "kept"

    @property
    def downloads(self) -> Path:
        """This folder holds the download cache. Jobs can reach only its socket and its actions."""
        return self.home / "downloads"

    @property
    def former_caches(self) -> tuple[Path, ...]:
        """Earlier releases kept caches here.

        Any branch could write to them, so no job gets them.
        """
        return self.home / "caches", self.home / "tools"

    @property
    def leases(self) -> Path:
        return self.home.parent / LEASES

    @property
    def trial(self) -> Path:
        """This folder holds the copy of the package in which the listener is tried."""
        return self.home / "trial"

    @property
    def scratch(self) -> Path:
        """This folder holds spare copies and folders being filled or emptied.

        Jobs cannot enter it.
        """
        return self.home / "scratch"

    @property
    def job_user_parents(self) -> tuple[Path, ...]:
        """These folders hold folders of job users, which only their owners can empty."""
        return self.slots, self.persistent, self.caches, *self.former_caches

    @property
    def parts(self) -> tuple[Path, ...]:
        """These are all the folders that Stablehand makes in `home`."""
        own = self.packages, self.hooks, self.trial, self.scratch, self.downloads
        return *self.job_user_parents, *own

    def build(self) -> None:
        """Create the missing folders and restore altered hooks.

        This is quick if all is in order.
        """
        for folder in (self.packages, self.slots, self.persistent, self.leases):
            _make_open_folder(folder)
        for folder in (self.scratch, self.caches):
            folder.mkdir(mode=0o700, exist_ok=True)
        install({name: text.encode() for name, text in hooks.SCRIPTS.items()}, self.hooks)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def as_laid_out(path: Path) -> Path:
    """Return the present path of a recorded slot, cache or package.

    `root` may have moved and left a link, which is followed. A link below the host's folder is not
    followed.
    """
    return real(path.parents[1]) / path.parent.name / path.name


def all_as_laid_out(paths: Iterable[Path]) -> set[Path]:
    """Apply `as_laid_out` to many paths, resolving each host folder once to keep launches quick."""
    has_moved = cache(lambda home: os.path.realpath(home) != home)
    return {as_laid_out(p) if has_moved(str(p).rsplit("/", 2)[0]) else p for p in paths}


def install(files: Mapping[str, bytes], folder: Path) -> None:
    """Write files that jobs can read and only the daemon can change."""
    _make_open_folder(folder)
    for name, content in files.items():
        if not (path := folder / Path(name).name).is_file() or path.read_bytes() != content:
            write_atomically(path, content, mode=0o755)  # A job may be reading the old file.


def _make_open_folder(folder: Path) -> None:
    """Create a folder that all can list, as a runner must list every folder above its own."""
    if not folder.is_dir():
        _make_open_folder(folder.parent)
        folder.mkdir(mode=0o755, exist_ok=True)
        folder.chmod(0o755)
