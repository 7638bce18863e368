"""Where things lie under a host's `root`. Jobs can write to none of these folders themselves.

What the job user owns sits alone in a *box*, a folder of the daemon's. So the daemon can move it,
or shut jobs out of it, without looking inside and without privileges.
"""

from dataclasses import dataclass
from pathlib import Path

from app.backends.base import GUARD
from app.scaler.hosts.backend import BackendError

RUNNER = "runner"  # the folder in a runner's box


@dataclass(frozen=True, slots=True)
class Layout:
    home: Path

    @classmethod
    def of(cls, root: Path, host: str, install_id: str) -> "Layout":
        return cls(root / f"{host}-{install_id}")

    @property
    def packages(self) -> Path:
        return self.home / "packages"

    @property
    def hooks(self) -> Path:
        return self.home / "hooks"

    @property
    def slots(self) -> Path:
        """Boxes of ephemeral runners, by number."""
        return self.home / "slots"

    @property
    def persistent(self) -> Path:
        """Boxes of persistent runners, by name."""
        return self.home / "persistent"

    @property
    def tools(self) -> Path:
        """Boxes of tool caches."""
        return self.home / "tools"

    @property
    def scratch(self) -> Path:
        """Boxes being filled or emptied, and the staged copy. Closed to jobs."""
        return self.home / "scratch"

    def build(self, hook_sources: Path) -> None:
        """Make whatever is missing or altered. Quick when nothing is."""
        for folder in (self.packages, self.hooks, self.slots, self.persistent, self.tools):
            _make_open_folder(folder)
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        for source in hook_sources.glob("*.sh"):
            _install(source, self.hooks / source.name)
        if not (self.hooks / GUARD).is_file():
            raise BackendError(f"{hook_sources / GUARD} is missing; install Stablehand again")


def _make_open_folder(folder: Path) -> None:
    """A runner must be able to list every folder above it, whatever our umask."""
    if not folder.is_dir():
        _make_open_folder(folder.parent)
        folder.mkdir(mode=0o755, exist_ok=True)
        folder.chmod(0o755)


def _install(source: Path, copy: Path) -> None:
    content = source.read_bytes()
    if not copy.is_file() or copy.read_bytes() != content:
        draft = copy.with_suffix(".new")  # a job may be reading the old one
        draft.write_bytes(content)
        draft.chmod(0o755)
        draft.replace(copy)
