"""File access in places that jobs can reach: no link is followed and no FIFO is waited for."""

import contextlib
import errno
import os
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO

from app.scaler.hosts.backend import BackendError

MAX_SMALL_FILE = 2**20


class AdmissionError(BackendError):
    """A sentence for the operator."""


def open_regular(path: Path) -> BinaryIO:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return os.fdopen(descriptor, "rb")


def read_regular(path: Path) -> bytes:
    with open_regular(path) as file:
        content = file.read(MAX_SMALL_FILE + 1)
    if len(content) > MAX_SMALL_FILE:
        raise OSError(errno.EFBIG, "Larger than 1 MiB", str(path))
    return content


def replace_file(path: Path, content: bytes, mode: int, group: int = -1) -> None:
    """A reader sees the old content or the new, whole."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".stablehand-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            with contextlib.suppress(PermissionError):  # a group that the owner is not in
                os.fchown(descriptor, -1, group)
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
