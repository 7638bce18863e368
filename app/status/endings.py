"""Finds out whether a failed job was cut off, in cases where its runner seems to end normally.

A listener whose worker is killed, or which is told to shut down, reports a failure to GitHub and
exits with code 0. Only its log in `_diag` says more. A job can forge that log, so none of its text
is repeated.
"""

import re
import signal
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from app.model.job import Job, JobStep
from app.status.figures import as_code

_LINE = re.compile(
    r"^\[(?P<at>\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ) INFO \w+\] (?:"
    r"WRITE LINE: .{20}: (?:(?P<began>Running job: )|(?P<ended>Job .* completed with))"
    r"|Worker finished for job \S+ Code: (?P<code>-?\d{1,9})$"
    r"|Runner will be shutdown for )",
    re.MULTILINE | re.ASCII,
)
_RESULT_CODES = range(100, 106)  # A worker that ends by itself adds its job's result to 100.
_SIGNALS = {128 + number: number.name for number in signal.Signals}
_SHUT_DOWN = "The runner was told to shut down in mid-job."


class JobEnd(NamedTuple):
    at: float  # This is on the clock of the runner's machine.
    mishap: str | None  # This sentence is None if the job ended by its own steps.


def job_ends(diagnostics: str) -> list[JobEnd]:
    """Return the end of each job that a listener's log tells of."""
    ends: list[JobEnd] = []
    in_job = is_explained = False
    for line in _LINE.finditer(diagnostics):
        if line["began"]:
            in_job, is_explained = True, False
            continue
        if line["code"]:
            mishap = _of_worker(int(line["code"]))
        else:
            mishap = _SHUT_DOWN if in_job and not line["ended"] else None
        if (mishap or line["ended"]) and not is_explained and (at := _time(line["at"])):
            ends.append(JobEnd(at, mishap))
        is_explained = (is_explained or bool(mishap)) and not line["ended"]
        in_job = in_job and not line["ended"]
    return ends


def ending_of(
    job: Job, ends: Sequence[JobEnd], steps: Sequence[JobStep], lost_host: str | None
) -> str | None:
    """Return the sentence that says what cut a failed job off, or None if nothing shows that.

    `lost_host` names the runner's host if that could not be reached when the job failed.
    """
    # A persistent runner's log tells of several jobs.
    if ends:
        return min(reversed(ends), key=lambda end: abs(end.at - (job.completed_at or 0))).mishap
    unfinished = [step for step in steps if step.started_at and not step.conclusion]
    if not unfinished or any(step.conclusion == "failure" for step in steps):
        return None
    sentence = f"Its runner stopped reporting to GitHub during {as_code(unfinished[0].name)}."
    return f"{sentence} Host {lost_host} could not be reached either." if lost_host else sentence


def _of_worker(code: int) -> str | None:
    if code in _RESULT_CODES:
        return None
    how = f"was killed by {_SIGNALS[code]}" if code in _SIGNALS else f"crashed with code {code}"
    return f"The worker process that ran the job {how}."


def _time(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None
