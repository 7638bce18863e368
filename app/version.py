"""Tells which Stablehand is running, and which is installed by now.

An upgrade replaces the files under a running daemon. So the daemon reads all of its own files when
it starts, and asks `was_replaced` before it loads anything more.
"""

import subprocess
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, Self

HEADER = "Stablehand-Version"
RESTART = (
    "Restart the daemon; for a service, `stablehand service install` does that, with `--system` "
    "if you used that. Running jobs carry on."
)

_PACKAGE = Path(__file__).parent
_COMMIT = _PACKAGE / "COMMIT"  # The build writes this file. A checkout has git's folder instead.
_GIT = _PACKAGE.parent / ".git"


class Version(NamedTuple):
    number: str
    commit: str = ""  # The commit is empty for a copy that was built outside a checkout.

    @classmethod
    def parse(cls, text: str) -> Self:
        number, _, commit = text.removesuffix(")").partition(" (commit ")
        return cls(number, commit)

    def __str__(self) -> str:
        return f"{self.number} (commit {self.commit})" if self.commit else self.number

    def differs_from(self, other: "Version") -> bool:
        both_have_commits = bool(self.commit and other.commit)
        return self.number != other.number or (both_have_commits and self.commit != other.commit)


@cache
def running() -> Version:
    """Return the version at the first call, which the daemon makes as it starts."""
    return installed() or Version("unknown")


def installed() -> Version | None:
    """Return the installed version, or None if it has been removed.

    Unchanged files are not reread.
    """
    return _read(tuple(map(_changed_at, (_PACKAGE.parent, _COMMIT, _GIT))))


def was_replaced() -> bool:
    return (now := installed()) is None or now.differs_from(running())


@lru_cache(maxsize=1)
def _read(_stamps: object) -> Version | None:
    try:
        return Version(metadata.version("stablehand"), _commit())
    except metadata.PackageNotFoundError:
        return None


def _commit() -> str:
    with suppress(OSError):
        if not _GIT.exists():
            return _COMMIT.read_text("ascii").strip()
        command = ["git", f"--git-dir={_GIT}", "rev-parse", "HEAD"]
        done = subprocess.run(command, capture_output=True, text=True)
        return "" if done.returncode else done.stdout[:7]
    return ""


def _changed_at(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None
