"""Reads admission.ndjson and its rotated copies, to which any job can write anything.

A line is identified by its digest, so reading it twice is harmless. After a restart, a rotation or
a truncation, a file is therefore simply read again from its start.
"""

import contextlib
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

from pydantic import BaseModel, Field, ValidationError

from app.files import open_regular
from app.store.admission import HookDecision

MAX_LINE = 2048
BATCH_BYTES = 2**18
# Only this many bytes at a file's end are read. A normal log is rotated long before this size.
MAX_BACKLOG = 2**26
LINE_START = b'{"at":'
CLOCK_SLACK = 3600

_Seconds = Annotated[float, Field(ge=0, le=366 * 86400)]


class _Line(BaseModel, strict=True):
    at: float = Field(gt=0)
    decision: Literal[
        "admitted",
        "held",
        "would_hold",
        "timed_out",
        "cancelled",
        "abandoned",
        "released",
        "reaped",
        "expired",
    ]
    entry: str = ""
    owner_kind: Literal["worker", "fallback"]
    waited_s: _Seconds
    ran_s: _Seconds
    runner: str = ""
    repo: str = ""
    run_id: str = ""
    job: str = ""


@dataclass(frozen=True, slots=True)
class Cursor:
    offset: int = 0
    # These bytes precede the offset. If they differ later, the file was replaced.
    behind: bytes = b""


@dataclass(slots=True)
class LogBatch:
    cursors: dict[str, Cursor] = field(default_factory=dict)  # The key is a file's name.
    # The key is a line's digest.
    decisions: dict[bytes, HookDecision] = field(default_factory=dict)
    has_more: bool = False


def read_batch(log: Path, cursors: dict[str, Cursor], now: float) -> LogBatch:
    """Read the next lines, oldest file first. Keep the new cursors once the lines are stored."""
    paths = sorted(log.parent.glob(f"{log.name}*"), reverse=True)
    batch = LogBatch({path.name: cursors.get(path.name, Cursor()) for path in paths})
    for path in paths:
        with contextlib.suppress(OSError), open_regular(path) as file:
            cursor = batch.cursors[path.name]
            lines, batch.cursors[path.name], batch.has_more = _read_on(file, cursor)
            batch.decisions.update(filter(None, (_parse(line, now) for line in lines)))
        if batch.has_more:
            break
    return batch


def _read_on(file: BinaryIO, cursor: Cursor) -> tuple[list[bytes], Cursor, bool]:
    descriptor = file.fileno()
    start = cursor.offset if cursor == _cursor_at(descriptor, cursor.offset) else 0
    start = max(start, os.fstat(descriptor).st_size - MAX_BACKLOG)
    chunk = os.pread(descriptor, BATCH_BYTES, start)
    *lines, unfinished = chunk.split(b"\n")
    end = start + len(chunk) - min(len(unfinished), MAX_LINE)
    return lines, _cursor_at(descriptor, end), len(chunk) == BATCH_BYTES


def _cursor_at(descriptor: int, offset: int) -> Cursor:
    length = min(offset, MAX_LINE)
    return Cursor(offset, os.pread(descriptor, length, offset - length))


def _parse(line: bytes, now: float) -> tuple[bytes, HookDecision] | None:
    # A torn write lacks its line break, so the next line is stuck to it.
    line = line[max(0, line.rfind(LINE_START)) :].strip()
    if b"owner_kind" not in line or len(line) > MAX_LINE:
        return None
    try:
        fields = _Line.model_validate_json(line.decode(errors="replace"))
    except ValidationError:
        return None
    if fields.at > now + CLOCK_SLACK:
        return None
    return hashlib.blake2b(line, digest_size=16).digest(), HookDecision(**vars(fields))
