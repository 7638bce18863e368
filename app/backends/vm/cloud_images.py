"""Downloads a cloud image, and downloads it again when its publisher has replaced it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
from aiohttp import hdrs

from app.backends.process.download import TIMEOUT, is_authentic, save
from app.network import Network, client, failure_reason
from app.scaler.hosts.backend import BackendError

LARGEST_IMAGE = 200 * 10**9


def is_url(name: str) -> bool:
    return name.startswith(("https://", "http://"))


async def download_image(
    url: str,
    target: Path,
    network: Network,
    progress: Callable[[str], None],
    check: Callable[[Path], Awaitable[object]],
) -> None:
    """The old file is replaced only if `check` raises nothing. Running guests keep it open."""
    draft, stamp = target.with_suffix(".part"), target.with_suffix(".modified")
    headers = {hdrs.IF_MODIFIED_SINCE: stamp.read_text()} if _both_exist(target, stamp) else {}
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        async with (
            client(lambda: network, timeout=TIMEOUT) as web,
            web.get(url, headers=headers, raise_for_status=True) as reply,
        ):
            if not all(map(is_authentic, (*reply.history, reply))):
                raise BackendError("it is not sent over HTTPS, so anybody could replace it")
            if reply.status == 304:
                return
            if reply.content_type == "text/html":
                raise BackendError("the address leads to a web page, and not to an image")
            await save(reply, draft, progress, LARGEST_IMAGE)
        await check(draft)
        await asyncio.to_thread(draft.replace, target)
        stamp.write_text(reply.headers.get(hdrs.LAST_MODIFIED, ""))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise BackendError(failure_reason(error)) from None
    finally:
        draft.unlink(missing_ok=True)


def _both_exist(one: Path, other: Path) -> bool:
    return one.exists() and other.exists()
