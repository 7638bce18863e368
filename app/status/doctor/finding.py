"""What a check found, and what it may know beyond the settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from app.model.directory import RepoDirectory, RunnerGroup
from app.model.health import Projection
from app.model.host import HostState
from app.model.units import counted


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    level: Literal["ok", "note", "warning", "problem"]
    detail: str
    fix: str = ""


@dataclass(frozen=True, slots=True)
class Live:
    """What only a running daemon knows."""

    hosts: Mapping[str, HostState]
    projections: Mapping[int, Projection]  # by installation id


@dataclass(frozen=True, slots=True)
class Reach:
    """What the App can reach, as GitHub says just now."""

    directory: RepoDirectory
    groups: Mapping[int, list[RunnerGroup]]  # by installation id


def summary(findings: Sequence[Finding]) -> str:
    levels = [finding.level for finding in findings]
    counts = [counted(levels.count(bad), bad) for bad in ("problem", "warning") if bad in levels]
    return f"Found {' and '.join(counts)}." if counts else "All is well."


def as_sentence(clause: str) -> str:
    """Only the full stop is added: the first word may be a name or a path."""
    return f"{clause.rstrip('.')}."
