"""Reads and writes CSV traces. An unclear file is refused with the line and the cause."""

import contextlib
import csv
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from operator import attrgetter

from app.capacity.series import DAY, TraceJob
from app.capacity.spreadsheet import as_text, as_written
from app.capacity.whatif.columns import Durations, Times, read_cpus, read_memory, shown
from app.model.labels import Labels
from app.settings.quantities import exact_size

REQUIRED = ("repo", "labels", "queued_at", "duration_s")
OPTIONAL = ("name", "workflow", "cpus", "memory")
COLUMNS = (*REQUIRED, "run_id", *OPTIONAL, "pool", "host", "conclusion")

MAX_BYTES = 200_000_000
MAX_JOBS = 1_000_000
MAX_DAYS = 1000

_LINES_BEFORE_HEADER = 20
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum)\b", re.IGNORECASE)
_HAS_A_TIME = re.compile(r"\d:\d|\d{10}")


class TraceError(Exception):
    """A trace is malformed. The message says in one line where and how."""


def trace_row(job: TraceJob, run_id: int, *notes: str | None) -> list[object]:
    """Return a job's CSV row. `notes` fill the last columns, which a replay does not read."""
    queued_at = datetime.fromtimestamp(job.queued_at, UTC).isoformat().replace("+00:00", "Z")
    duration = f"{job.duration:.2f}".rstrip("0").removesuffix(".")
    texts = (job.repo, ",".join(job.labels), job.name, job.workflow, *notes)
    repo, labels, name, workflow, *rest = (as_text(text or "") for text in texts)
    size = (job.cpus or "", exact_size(job.memory) if job.memory else "")
    return [repo, labels, queued_at, duration, run_id, name, workflow, *size, *rest]


def read_trace(text: Iterable[str]) -> list[TraceJob]:
    """Parse the lines of a trace, and return its jobs with the oldest first."""
    jobs = sorted(_jobs(iter(text)), key=attrgetter("queued_at"))
    if not jobs:
        raise TraceError("the file has a header but no jobs")
    if jobs[-1].queued_at - jobs[0].queued_at > MAX_DAYS * DAY:
        first, last = (datetime.fromtimestamp(jobs[i].queued_at, UTC).date() for i in (0, -1))
        raise TraceError(f"it runs from {first} to {last}; a trace spans {MAX_DAYS:,} days at most")
    return jobs


def _jobs(lines: Iterator[str]) -> Iterator[TraceJob]:
    header_line, delimiter, header = _find_header(lines)
    places = [header.index(column) for column in REQUIRED]
    optional = [header.index(column) if column in header else None for column in OPTIONAL]
    # The cache lets equal jobs share their strings, which saves memory.
    describe = cache(_description)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    times, durations = Times(), Durations(delimiter)
    line, jobs = header_line + 1, []
    try:
        for row in rows:
            if _is_job(row, header):
                _check_width(row, header, max(places))
                repo, labels, queued_at, duration = (row[place].strip() for place in places)
                jobs.append(describe(repo, labels, *(_cell(row, place) for place in optional)))
                times.add(line, queued_at)
                durations.add(line, duration)
                if len(jobs) > MAX_JOBS:
                    raise ValueError(f"a trace holds {MAX_JOBS:,} jobs at most")
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise TraceError(f"line {line}: not valid CSV, check its quotes ({error})") from None
    except ValueError as error:
        raise TraceError(f"line {line}: {error}") from None
    try:
        timed = zip(jobs, times.values(), durations.values(), strict=True)
    except ValueError as error:
        raise TraceError(str(error)) from None
    return (job._replace(queued_at=at, duration=seconds) for job, at, seconds in timed)


def _cell(row: list[str], place: int | None) -> str:
    return row[place].strip() if place is not None and place < len(row) else ""


def _description(
    repo: str, labels: str, name: str, workflow: str, cpus: str, memory: str
) -> TraceJob:
    """Parse a row's cells into a job whose queue time and duration are still 0."""
    names = as_written(name), as_written(workflow) or None
    return TraceJob(
        _repo(repo), _labels(labels), 0, 0, *names, read_cpus(cpus), read_memory(memory)
    )


def _is_job(row: list[str], header: list[str]) -> bool:
    """Return False for an empty row, a code fence, a row of totals, or a repeated header."""
    text = "".join(row)
    if "/" in text:  # Every repo's name has a slash.
        return True
    queued_at = _cell(row, header.index("queued_at"))
    # A job that lacks its repo still has the time at which it was queued.
    is_total = not _HAS_A_TIME.search(queued_at) and any(_TOTAL.match(c.strip()) for c in row)
    return bool(text.strip().strip("`")) and not is_total and _names(row) != header


def _names(row: list[str]) -> list[str]:
    return ["_".join(cell.strip("\ufeff").lower().replace("-", " ").split()) for cell in row]


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, delimiter and column names. A title may come first."""
    nearest: list[str] = []
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):
        if "\0" in line:
            raise TraceError(f"line {number}: not UTF-8 text; save it as CSV in UTF-8")
        for delimiter in ",;\t|":
            with contextlib.suppress(csv.Error):
                header = _names(
                    next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                )
                found = [column for column in header if column in REQUIRED]
                if len(found) > len(set(found)) > 1:
                    raise TraceError(f"line {number}: {max(found, key=found.count)} is there twice")
                if len(set(found)) == len(REQUIRED):
                    return number, delimiter, header
                if len(found) > len(nearest):
                    nearest, nearest_line = found, number
    if nearest:
        missing = ", ".join(column for column in REQUIRED if column not in nearest)
        raise TraceError(f"line {nearest_line}: the header lacks {missing}")
    raise TraceError(f"line 1: no header; a trace is CSV that starts with {','.join(REQUIRED)}")


def _check_width(row: list[str], header: list[str], last_needed: int) -> None:
    if len(row) <= last_needed:
        raise ValueError(f"the row ends before its {header[last_needed]}")
    if "".join(row[len(header) :]).strip():
        raise ValueError(
            f"it has {len(row)} cells under a header of {len(header)}; quote any that hold a comma"
        )


def _repo(cell: str) -> str:
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", name := as_written(cell)):
        raise ValueError(f"repo {shown(cell)} should be owner/name")
    return name


def _labels(cell: str) -> Labels:
    if "\ufffd" in cell:
        raise ValueError(f"labels {shown(cell)} are not UTF-8 text; save the file as UTF-8")
    return tuple(filter(None, map(str.strip, as_written(cell).split(","))))
