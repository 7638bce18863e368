"""Reads the HTTP headers that name a version of a file, and a part of it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_NUMBER = "[0-9]{1,15}"


class FileVersion(NamedTuple):
    etag: str
    size: int


def version_in(status: int, headers: Mapping[str, str]) -> FileVersion | None:
    """Return the version that a reply is of, or None if the reply does not name exact bytes."""
    etag = headers.get("ETag", "")
    if status == 206:
        size = headers.get("Content-Range", "").rpartition("/")[2]
    else:
        size = headers.get("Content-Length", "") if status == 200 else ""
    is_exact = etag and not etag.startswith("W/") and "Content-Encoding" not in headers
    return FileVersion(etag, int(size)) if is_exact and re.fullmatch(_NUMBER, size) else None


def start_of(status: int, headers: Mapping[str, str]) -> int | None:
    """Return the offset in the file at which a reply's body begins."""
    if status == 200:
        return 0
    found = re.match(f"bytes ({_NUMBER})-", headers.get("Content-Range", ""))
    return int(found[1]) if found else None


def wanted_part(header: str | None, size: int) -> range | None:
    """Return the bytes that a `Range` header asks for, or None unless it is one plain range."""
    if header is None:
        return range(size)
    if not (found := re.fullmatch(f"bytes=({_NUMBER})-({_NUMBER})?", header)):
        return None
    return range(int(found[1]), min(size, int(found[2] or size) + 1)) or None


def range_header(part: range) -> str:
    return f"bytes={part.start}-{part.stop - 1}"
