"""Reads and replaces files, also in folders to which a job or another user can write."""

import errno
import fcntl
import io
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

MAX_SMALL_FILE = 1_000_000


def open_regular(path: Path, *, follow_link: bool = False) -> BinaryIO:
    """Open a file for reading. Refuse a pipe or a device, because reading those may never end."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow_link else os.O_NOFOLLOW))
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    return os.fdopen(descriptor, "rb")


def read_regular(path: Path, *, follow_link: bool = False) -> bytes:
    """Return the content of a regular file of up to 1 MB, or raise OSError."""
    with open_regular(path, follow_link=follow_link) as file:
        content = file.read(MAX_SMALL_FILE + 1)
    if len(content) > MAX_SMALL_FILE:
        raise OSError(errno.EFBIG, "it may be 1 MB at most", str(path))
    return content


def read_text(path: Path, *, newline: str | None = None) -> str:
    """Return the text of a UTF-8 file that a person may have saved, or raise OSError.

    A byte order mark is dropped. `newline` means what it does to `open`, so by default CRLF is
    read as LF.
    """
    content = io.BytesIO(read_regular(path, follow_link=True))
    try:
        return io.TextIOWrapper(content, "utf-8-sig", newline=newline).read()
    except UnicodeDecodeError:
        raise OSError(errno.EILSEQ, "it is not UTF-8 text; save it as UTF-8", str(path)) from None


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """Yield a new private file, which takes the place of `path` if the block succeeds.

    A reader sees either the old content or the new content, never a part. A link at `path` is
    replaced and not followed. A `durable` file is on disk when the block has ended.
    """
    draft = tempfile.NamedTemporaryFile(dir=path.parent, prefix=".stablehand-", delete=False)  # noqa: SIM115
    try:
        with draft:
            yield draft
            draft.flush()
            if durable:
                os.fsync(draft.fileno())
        Path(draft.name).replace(path)
    except BaseException:
        Path(draft.name).unlink(missing_ok=True)
        raise
    if durable:
        _sync_folder(path.parent)


def write_atomically(
    path: Path, content: str | bytes, *, mode: int = 0o600, group: int = -1, durable: bool = False
) -> None:
    """Replace a file as `replacing` does. The umask does not affect `mode`."""
    with replacing(path, durable=durable) as draft:
        with suppress(PermissionError):  # The owner is not a member of that group.
            os.fchown(draft.fileno(), -1, group)
        os.fchmod(draft.fileno(), mode)
        draft.write(content.encode() if isinstance(content, str) else content)


def write_secret(path: Path, text: str) -> None:
    """Write a file that only its owner can read, durably, and make its folder if need be."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, text, durable=True)


def is_locked(path: Path) -> bool:
    """Tell whether a process holds an exclusive `flock` on the file, which need not exist."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
