"""What a check found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self
from zlib import crc32

from app.model.units import counted
from app.status.problem import Problem, problem, severity


@dataclass(frozen=True, slots=True)
class Finding:
    """A `note` is advice, or a risk that somebody chose. Anything worse needs a person."""

    check: str
    level: Literal["ok", "note", "warning", "problem"]
    detail: str
    fix: str = ""
    topic: str = ""  # tells a check's faults apart; by default their fixes do
    output: str = ""  # a runner's last lines

    @classmethod
    def of(cls, problem: Problem) -> Self:
        level: Literal["problem", "warning"] = "problem" if problem.level == "error" else "warning"
        return cls(problem.subject, level, problem.summary, problem.next_step, "", problem.output)

    @property
    def is_fault(self) -> bool:
        return self.level in ("warning", "problem")

    def as_problem(self, path: str) -> Problem:
        topic = self.topic or f"{crc32(self.fix.encode(errors='replace')):08x}"
        is_named = self.check.startswith(("host ", "pool "))
        summary = (
            f"{self.check[0].upper()}{self.check[1:]}: {self.detail}" if is_named else self.detail
        )
        return problem(
            severity(self.level == "problem"), self.check, topic, summary, self.fix, path
        )


def summary(findings: Sequence[Finding]) -> str:
    levels = [finding.level for finding in findings]
    counts = [counted(levels.count(bad), bad) for bad in ("problem", "warning") if bad in levels]
    return f"Found {' and '.join(counts)}." if counts else "All is well."
