"""Fetches the archives of the public actions that jobs have used, for the runner to copy.

A job can write the log that names them. So only a commit is fetched, with no credentials, and an
archive is kept only if it is whole and of that commit.
"""

import asyncio
import logging
import re
import tarfile
import zlib
from pathlib import Path
from typing import NamedTuple

import aiohttp
from yarl import URL

from app.backends.downloads.store import ACTIONS, DownloadStore
from app.model.cache import Fetched
from app.network import failure_reason

log = logging.getLogger(__name__)

LOOKUP = "action archive '"  # The worker's log has this before the name of each action.
MOST_PER_JOB = 30
LARGEST_ARCHIVE = 100 * 10**6
LARGEST_UNPACKED = 10**9
# With `_` in an owner, two repos could have the same folder. No such owner has public repos.
_NAMED = re.compile(
    rf"{LOOKUP}([A-Za-z0-9-]{{1,39}})/(\w[\w.-]{{0,99}})@([0-9a-f]{{40}})'", re.ASCII
)


class Action(NamedTuple):
    owner: str
    repo: str
    commit: str

    def __str__(self) -> str:
        return f"{self.owner}/{self.repo}@{self.commit}"

    @property
    def cache_name(self) -> str:
        return f"{ACTIONS}/{self.owner}_{self.repo}/{self.commit}.tar.gz"


def actions_in(worker_log: str) -> list[Action]:
    return list(dict.fromkeys(map(Action._make, _NAMED.findall(worker_log))))[:MOST_PER_JOB]


async def fetch_archive(
    action: Action, github: URL, session: aiohttp.ClientSession, store: DownloadStore
) -> bool:
    """Keep an action's archive, and return False if it cannot be had."""
    name = action.cache_name
    if store.has(name):
        return True
    try:
        async with await _archive(action, github, session) as reply:
            # GitHub makes an archive as it sends it, so the size is known only at the end.
            if (draft := await store.draft(name, min(LARGEST_ARCHIVE, store.budget // 4))) is None:
                return False
            draft.users += 1
            size = 0
            async for data in reply.content.iter_any():
                if size + len(data) > draft.size:
                    raise ValueError("it is too large")
                draft.write(size, data)
                size += len(data)
        await asyncio.to_thread(_check, draft.path, action.commit)
        await store.keep(name, str(action), Fetched.ACTION)
    except (
        aiohttp.ClientError,
        OSError,
        EOFError,
        ValueError,
        tarfile.TarError,
        zlib.error,
    ) as why:
        log.debug("The archive of %s is not kept: %s", action, failure_reason(why))
        store.discard(name)
    return store.has(name)


async def _archive(
    action: Action, github: URL, session: aiohttp.ClientSession
) -> aiohttp.ClientResponse:
    url = github / action.owner / action.repo / "archive" / f"{action.commit}.tar.gz"
    reply = await session.get(url, allow_redirects=False, raise_for_status=True)
    if reply.status == 200:
        return reply
    reply.release()
    url = url.join(URL(reply.headers.get("Location", "")))
    hosts = (github.host, f"codeload.{github.host}")
    if url.host not in hosts or (url.scheme, url.port) != (github.scheme, github.port):
        raise ValueError("GitHub redirects to another host")
    return await session.get(url, allow_redirects=False, raise_for_status=True)


def _check(path: Path, commit: str) -> None:
    """Raise unless the runner can use the archive, since a corrupt one would fail every job."""
    with tarfile.open(path, "r:gz") as archive:
        tops = set()
        for member in archive:
            tops.add(member.name.partition("/")[0])
            if member.offset_data + member.size > LARGEST_UNPACKED:
                raise ValueError("it is too large")
        assert archive.fileobj
        # Reading to the end checks the checksum. Only a little padding follows the last member.
        if len(archive.fileobj.read(2**20)) == 2**20:
            raise ValueError("something follows the archive")
        if len(tops) != 1 or archive.pax_headers.get("comment") != commit:
            raise ValueError("it is not an archive of that commit")
