"""Copies files into and out of a container through the API, which works on a remote engine too."""

import asyncio
import contextlib
import io
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import IO

from app.backends.container.docker.configs import RECEIPT, REFUSAL
from app.backends.container.docker.engine import SLOW, Engine
from app.backends.container.launch import GUARD_DIR, RUNNER_ROOT
from app.backends.output import DIAG_BYTES
from app.scaler.hosts.backend import BackendError

LARGEST_READ = 64 * 2**20  # Reads are limited, because a job decides what its folders hold.
MOST_FILES = 100
_RUNNER_UID = 1001  # This is the runner's user id in the official image.


def launch_archive(
    files: Mapping[str, str], caches: Iterable[str] = (), receipt: str = ""
) -> bytes:
    """Return a tar archive with read-only `files`, and `caches` that any user can write to.

    A file goes into `GUARD_DIR` unless its name is an absolute path.
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:

        def add(path: str, mode: int, content: bytes | None = None, uid: int = 0) -> None:
            member = tarfile.TarInfo(path.lstrip("/"))
            member.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            member.mode, member.uid, member.size = mode, uid, len(content or b"")
            archive.addfile(member, io.BytesIO(content or b""))

        add(GUARD_DIR, 0o755)
        add(REFUSAL, 0o666, b"")
        add(RECEIPT, 0o666, receipt.encode())
        for name, text in files.items():
            add(str(PurePosixPath(GUARD_DIR, name)), 0o555, text.encode())
        for folder in sorted({each for path in caches for each in _with_parents_in_home(path)}):
            add(folder, 0o777, uid=_RUNNER_UID)
    return buffer.getvalue()


def _with_parents_in_home(path: str) -> Iterator[str]:
    """Yield a cache's folder and its parents inside the runner's home.

    To mount ~/.cache/pip, the engine would otherwise make a ~/.cache that belongs to root.
    """
    yield path
    parents = map(str, PurePosixPath(path).parents)
    yield from (each for each in parents if each.startswith(f"{RUNNER_ROOT}/"))


async def unpack(engine: Engine, container_id: str, archive: bytes) -> None:
    # Without `copyUIDGID`, Podman makes the job the files' owner.
    query, headers = {"path": "/", "copyUIDGID": "false"}, {"Content-Type": "application/x-tar"}
    path = f"containers/{container_id}/archive"
    async with engine.request("PUT", path, SLOW, params=query, headers=headers, data=archive):
        pass


async def read_files(
    engine: Engine, container_id: str, path: str, pattern: str = "*", first_bytes: int = 0
) -> dict[str, str]:
    """Return the end of each readable file at `path` that matches `pattern`, by the file's name.

    With `first_bytes`, return that much of each file's start instead.
    """
    with tempfile.SpooledTemporaryFile(2**20) as copy:
        with contextlib.suppress(BackendError):
            url = f"containers/{container_id}/archive"
            async with engine.request("GET", url, params={"path": path}) as response:
                while copy.tell() < LARGEST_READ and (piece := await response.content.readany()):
                    copy.write(piece)
        return await asyncio.to_thread(_ends, copy, pattern, first_bytes)


def _ends(copy: IO[bytes], pattern: str, first_bytes: int) -> dict[str, str]:
    ends: dict[str, str] = {}
    with contextlib.suppress(tarfile.TarError, OSError):
        copy.seek(0)
        with tarfile.open(fileobj=copy, mode="r:") as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                wanted = member.isfile() and path.match(pattern) and len(ends) < MOST_FILES
                if wanted and (file := archive.extractfile(member)):
                    file.seek(0 if first_bytes else max(0, member.size - DIAG_BYTES))
                    ends[path.name] = file.read(first_bytes or DIAG_BYTES).decode(errors="replace")
    return ends
