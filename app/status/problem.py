"""Something that needs a person."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True, slots=True)
class Problem:
    key: str  # the same for as long as it lasts; never names a repo or a job
    level: Severity
    subject: str  # what it is about, as the doctor names its checks
    summary: str  # its first sentence can stand alone
    next_step: str
    path: str  # the page that says more
    since: float | None = None  # on the list, when it was first seen unless a rule knows better
    output: str = ""  # a runner's last lines
    retry_pool: str | None = None  # a launch from this pool would show whether it is repaired
    overdue: bool = False  # it has lasted long enough already, so its alert does not wait
    lapses: bool = False  # time alone takes it off the list, so its end proves no repair

    @property
    def headline(self) -> str:
        return as_sentence(self.summary.partition(". ")[0])

    @property
    def detail(self) -> str:
        return self.summary.partition(". ")[2]


def problem(
    level: Severity, subject: str, topic: str, summary: str, next_step: str, path: str, **more: Any
) -> Problem:
    key = f"{subject.replace(' ', ':')}:{topic}"
    return Problem(key, level, subject, summary, next_step, path, **more)


error, warning = partial(problem, "error"), partial(problem, "warning")


def severity(is_error: object) -> Severity:
    return "error" if is_error else "warning"


def as_sentence(clause: str) -> str:
    """Only the full stop is added: the first word may be a name or a path."""
    return clause if clause.endswith(("?", "!")) else f"{clause.rstrip('.')}."
