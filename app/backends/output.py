"""What a listener's output says about it. Patterns are anchored, since strangers name the jobs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from app.model.instance import Phase

TAIL_LINES = 40
TAIL_CHARACTERS = 4000
DIAG_FILES = 4  # the newest of `_diag/*.log`
DIAG_BYTES = 32_000  # of the end of each
SENTENCE_CHARACTERS = 300

_STATUS = re.compile(
    r"^(?P<at>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)Z: "
    r"(?:(?P<listening>Listening for Jobs)|(?P<running>Running job: )|Job .* completed with)",
    re.MULTILINE,
)
_VERSION = re.compile(
    r"^Current runner version: '(\d{1,6}\.\d{1,6}\.\d{1,6})'", re.MULTILINE | re.A
)
_CANCELLED = re.compile(r" completed with result: (Canceled|Abandoned)$", re.MULTILINE)
_CRASH = re.compile(
    r"^(?:Process terminated|Unhandled exception|Fatal error|Stack overflow|Out of memory)\..*",
    re.MULTILINE,
)
_ABOVE_A_TRACE = re.compile(r"^\S.*(?=\n +at \S)", re.MULTILINE)
_NO_ICU = (
    "Couldn't find a valid ICU package. Install it where the runner runs: `libicu-dev` on Debian "
    "and Ubuntu, `libicu` on Fedora and RHEL."
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True, slots=True)
class Progress:
    """Start from `Progress()`, and feed it whole lines as they come, or all of them at once."""

    listened: bool = False
    took_job: bool = False
    in_job: bool = False  # may stay set after a cancelled job, whose last line can be missing
    jobs: int = 0
    job_began: str = ""  # the latest, in UTC, as in 2026-01-02 03:04:05

    def after(self, lines: str) -> "Progress":
        progress = self
        for status in _STATUS.finditer(plain(lines)):
            if status["listening"]:  # it repeats when the session restarts, even during a job
                progress = replace(progress, listened=True)
            elif status["running"]:
                progress = Progress(True, True, True, progress.jobs + 1, status["at"])
            else:
                progress = replace(progress, listened=True, took_job=True, in_job=False)
        return progress

    @property
    def phase(self) -> Phase:
        """Of a live ephemeral runner, which works from taking its one job until it exits."""
        if self.took_job:
            return Phase.WORKING
        return Phase.LISTENING if self.listened else Phase.STARTING


def tail(output: str) -> str:
    """The last lines, without colours or control characters, to show to the operator."""
    lines = [line for line in plain(output[-TAIL_CHARACTERS:]).split("\n") if line.strip()]
    return "\n".join(lines[-TAIL_LINES:])


def runner_version(output: str) -> str | None:
    found = _VERSION.search(plain(output))
    return found[1] if found else None


def start_failure(output: str, code: object) -> str:
    """Say why a listener that was asked for its version exited with that code."""
    return crash_cause(output) or tail(output).partition("\n")[0] or f"it exited with {code}"


def was_cancelled(output: str) -> bool:
    return _CANCELLED.search(output) is not None


def crash_cause(output: str) -> str | None:
    """The listener prints it first, so a stack trace can push it out of the `tail`."""
    text = plain(output)
    if not (found := _CRASH.search(text) or _ABOVE_A_TRACE.search(text)):
        return None
    return _NO_ICU if "valid ICU package" in found[0] else found[0][:SENTENCE_CHARACTERS]


def refusal(recorded: str) -> str | None:
    """The guard's reason, from a file that a job can write too."""
    return plain(recorded).strip().partition("\n")[0][:SENTENCE_CHARACTERS] or None


def diagnostics(files: Mapping[str, str]) -> str:
    """The end of each of the newest files in `_diag`, under its name."""
    newest = sorted(files, key=lambda name: name.partition("_")[2])[-DIAG_FILES:]
    return plain("\n".join(f"==> {name} <==\n{files[name][-DIAG_BYTES:]}" for name in newest))


def plain(text: str) -> str:
    return _ESCAPES.sub("", text)
