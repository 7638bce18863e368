"""A problem is something that needs a person. Backends, settings and checks all report these."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Problem:
    """A `note` is advice, or a risk that the operator chose. Only the doctor shows notes."""

    level: Severity
    subject: str  # This is what the problem is about, such as "host mini" or "database".
    topic: str  # This tells a subject's problems apart. It must not name a repo or a job.
    headline: str  # This sentence stands alone as the title of an alert or a page.
    next_step: str = ""
    path: str = "/doctor"  # The page at this path says more.
    detail: str = ""
    since: float | None = None  # If this is None, the monitor fills in when it first saw it.
    output: str = ""  # These are the last lines that a failed runner printed.
    retry_at: float | None = None  # The daemon does not try again before this time.
    retry_pool: str | None = None  # A launch from this pool would show whether it is repaired.
    overdue: bool = False  # An overdue problem is announced without the usual delay.
    lapses: bool = False  # Time alone takes it off the list, so its end proves no repair.

    @property
    def key(self) -> str:
        """The key stays the same while the problem lasts, however its text changes."""
        return f"{self.subject.replace(' ', ':')}:{self.topic}"

    @property
    def summary(self) -> str:
        return f"{self.headline} {self.detail}".rstrip()


error = partial(Problem, "error")
warning = partial(Problem, "warning")
note = partial(Problem, "note")


@dataclass(frozen=True, slots=True)
class Passed:
    """One of the doctor's checks found nothing wrong."""

    subject: str
    summary: str
    level: Literal["ok"] = "ok"


CheckResult = Problem | Passed


def faults(results: Iterable[CheckResult]) -> list[Problem]:
    """Return the errors and warnings among `results`."""
    return [each for each in results if isinstance(each, Problem) and each.level != "note"]


def has_error(results: Iterable[CheckResult]) -> bool:
    return any(each.level == "error" for each in results)


def severity(is_error: object) -> Severity:
    return "error" if is_error else "warning"


def as_sentence(clause: str) -> str:
    """Add a full stop. The first letter keeps its case, since it may begin a name or a path."""
    return clause if clause.endswith(("?", "!")) else f"{clause.rstrip('.')}."


# A backend and the reconciler can each find a twin, and `stablehand uninstall` looks for this key.
TWIN = error(
    "daemon",
    "twin",
    "This daemon seems to have a twin, which is another daemon with its installation id.",
    "Stop one of the two daemons. To keep both, stop the daemon that was restored from a backup, "
    "delete `install-id` in its `state_dir`, and start it again. If the other daemon is gone, "
    "end the runners that it left.",
    "/runners",
)
