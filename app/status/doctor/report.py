"""Gives the doctor's results the form that the API and `stablehand doctor --json` use."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from app.model.problem import CheckResult, Passed
from app.model.units import counted


class ReportRow(TypedDict):
    check: str
    level: Literal["ok", "note", "warning", "problem"]
    detail: str
    fix: str
    topic: str
    output: str


def row_of(result: CheckResult) -> ReportRow:
    if isinstance(result, Passed):
        return ReportRow(
            check=result.subject, level="ok", detail=result.summary, fix="", topic="", output=""
        )
    return ReportRow(
        check=result.subject,
        level="problem" if result.level == "error" else result.level,
        detail=result.summary,
        fix=result.next_step,
        topic=result.topic,
        output=result.output,
    )


def summary(rows: Sequence[ReportRow]) -> str:
    levels = [row["level"] for row in rows]
    counts = [counted(levels.count(bad), bad) for bad in ("problem", "warning") if bad in levels]
    return f"Found {' and '.join(counts)}." if counts else "All is well."
