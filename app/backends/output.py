"""What a listener's output says about it. Patterns are anchored, since strangers name the jobs."""

import re
from dataclasses import dataclass, replace

from app.model.instance import Phase

TAIL_LINES = 40
TAIL_CHARACTERS = 4000

_STATUS = re.compile(
    r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ: "
    r"(?:(?P<listening>Listening for Jobs)|(?P<running>Running job: )|Job .* completed with)",
    re.MULTILINE,
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True, slots=True)
class Progress:
    """Start from `Progress()`, and feed it whole lines as they come, or all of them at once."""

    listened: bool = False
    took_job: bool = False
    in_job: bool = False  # may stay set after a cancelled job, whose last line can be missing
    jobs: int = 0

    def after(self, lines: str) -> "Progress":
        progress = self
        for status in _STATUS.finditer(_plain(lines)):
            if status["listening"]:  # it repeats when the session restarts, even during a job
                progress = replace(progress, listened=True)
            else:
                began = bool(status["running"])
                progress = Progress(True, True, in_job=began, jobs=progress.jobs + began)
        return progress

    @property
    def phase(self) -> Phase:
        """Of a live ephemeral runner, which works from taking its one job until it exits."""
        if self.took_job:
            return Phase.WORKING
        return Phase.LISTENING if self.listened else Phase.STARTING


def tail(output: str) -> str:
    """The last lines, without colours or control characters, to show to the operator."""
    lines = [line for line in _plain(output[-TAIL_CHARACTERS:]).split("\n") if line.strip()]
    return "\n".join(lines[-TAIL_LINES:])


def _plain(text: str) -> str:
    return _ESCAPES.sub("", text)
