"""Downloads a runner package, unpacks it, and checks that it is whole and self-contained."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

import aiohttp

from app.backends.process.user import run
from app.model.instance import Release
from app.model.units import size_text
from app.network import Network, client, failure_reason
from app.scaler.hosts.backend import BackendError

LISTENER = "bin/Runner.Listener"
MAX_ARCHIVE = 2 * 10**9  # This is about ten times the size of the real package.
LOOPBACK = ("127.0.0.1", "::1", "localhost")
TIMEOUT = aiohttp.ClientTimeout(total=3 * 3600, connect=30, sock_read=60)


async def download(
    release: Release, network: Network, archive: Path, progress: Callable[[str], None]
) -> None:
    headers = {"Authorization": f"Bearer {release.token}"} if release.token else {}
    try:
        async with (
            client(lambda: network, timeout=TIMEOUT, auto_decompress=False) as web,
            web.get(release.url, headers=headers, raise_for_status=True) as reply,
        ):
            if not release.sha256 and not all(map(is_authentic, (*reply.history, reply))):
                raise BackendError("GitHub lists no checksum for it, and it is not sent over HTTPS")
            await save(reply, archive, progress, MAX_ARCHIVE)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise BackendError(f"the download failed: {failure_reason(error)}") from None
    if release.sha256 and await asyncio.to_thread(_sha256, archive) != release.sha256.lower():
        raise BackendError("the download does not have the checksum that GitHub lists")


def is_authentic(hop: aiohttp.ClientResponse) -> bool:
    return hop.url.scheme == "https" or hop.url.host in LOOPBACK


async def save(
    reply: aiohttp.ClientResponse, archive: Path, progress: Callable[[str], None], largest: int
) -> None:
    total = reply.content_length
    with archive.open("wb") as file:
        async for chunk in reply.content.iter_any():
            if max(total or 0, file.tell()) > largest:
                raise BackendError(f"the download is larger than {size_text(largest)}")
            await asyncio.to_thread(file.write, chunk)
            progress(size_text(file.tell()) + (f" of {size_text(total)}" if total else ""))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def unpack(archive: Path, folder: Path) -> None:
    """Unpack the archive into files that all can read and only the daemon can change."""
    folder.mkdir()
    # GNU and BSD tar both refuse to write outside the folder, whether by `..` or through a link.
    await run(["tar", "-xzf", str(archive), "--no-same-owner", "-C", str(folder)])
    await run(["chmod", "-R", "u+w,a+rX,go-w,ug-s", str(folder)])


def checked_size(folder: Path) -> int:
    """Return a package's bytes.

    Raise if it lacks a listener, or has a device or an outward link.
    """
    if not os.access(folder / LISTENER, os.X_OK):
        raise BackendError(f"the package has no {LISTENER} that can be run")
    size = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            status = os.lstat(f"{parent}/{name}")
            if stat.S_ISREG(status.st_mode):
                size += status.st_size
            elif stat.S_ISSOCK(status.st_mode):
                continue  # This is our link to the download cache. No archive can hold a socket.
            elif not stat.S_ISDIR(status.st_mode) and not _is_inner_link(
                Path(parent, name), folder
            ):
                raise BackendError(f"{name!r} in the package is a device, or leads out of it")
    return size


def _is_inner_link(path: Path, folder: Path) -> bool:
    return path.is_symlink() and Path(os.path.realpath(path)).is_relative_to(folder.resolve())
