"""Parses a listener's output. The patterns are anchored, since strangers can name jobs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from app.model.instance import Phase

TAIL_LINES = 40
TAIL_CHARACTERS = 4000
DIAG_FILES = 4  # This many of the newest `_diag/*.log` files are kept.
DIAG_BYTES = 32_000  # This many bytes are kept from the end of each of those logs.
SENTENCE_CHARACTERS = 300
NO_SPACE = "no space left on device"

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
    """This is how far a listener has got. `after` takes its output in whole lines."""

    listened: bool = False
    took_job: bool = False
    # `in_job` may stay true after a cancelled job, whose last line can be missing.
    in_job: bool = False
    jobs: int = 0
    job_began: str = ""  # The latest job began at this UTC time, written as 2026-01-02 03:04:05.

    def after(self, lines: str) -> "Progress":
        progress = self
        for status in _STATUS.finditer(plain(lines)):
            # This line repeats when the session restarts, even during a job.
            if status["listening"]:
                progress = replace(progress, listened=True)
            elif status["running"]:
                progress = Progress(True, True, True, progress.jobs + 1, status["at"])
            else:
                progress = replace(progress, listened=True, took_job=True, in_job=False)
        return progress

    @property
    def phase(self) -> Phase:
        """Return a live ephemeral runner's phase. It works from taking its job until it exits."""
        if self.took_job:
            return Phase.WORKING
        return Phase.LISTENING if self.listened else Phase.STARTING


def tail(output: str) -> str:
    """Return the last lines of the output, without colours or control characters."""
    lines = [line for line in plain(output[-TAIL_CHARACTERS:]).split("\n") if line.strip()]
    return "\n".join(lines[-TAIL_LINES:])


def runner_version(output: str) -> str | None:
    found = _VERSION.search(plain(output))
    return found[1] if found else None


def start_failure(output: str, code: object) -> str:
    """Say why `Runner.Listener --version` exited with `code`."""
    return crash_cause(output) or tail(output).partition("\n")[0] or f"it exited with {code}"


def was_cancelled(output: str) -> bool:
    return _CANCELLED.search(output) is not None


def crash_cause(output: str) -> str | None:
    """Find the cause of a crash, which the stack trace after it can push out of `tail`."""
    text = plain(output)
    if not (found := _CRASH.search(text) or _ABOVE_A_TRACE.search(text)):
        return None
    return _NO_ICU if "valid ICU package" in found[0] else found[0][:SENTENCE_CHARACTERS]


def refusal(recorded: str) -> str | None:
    """Return the guard's reason as one safe line, since a job can write to that file too."""
    return plain(recorded).strip().partition("\n")[0][:SENTENCE_CHARACTERS] or None


def diagnostics(files: Mapping[str, str]) -> str:
    """Return the end of each of the newest files in `_diag`, under the file's name."""
    newest = sorted(files, key=lambda name: name.partition("_")[2])[-DIAG_FILES:]
    return plain("\n".join(f"==> {name} <==\n{files[name][-DIAG_BYTES:]}" for name in newest))


def plain(text: str) -> str:
    return _ESCAPES.sub("", text)
