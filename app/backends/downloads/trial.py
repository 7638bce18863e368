"""The doctor's check: the runner's own Node downloads a file of ours through the cache."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import hdrs, web

from app.backends.downloads.accounts import JobAccount
from app.backends.downloads.draft import BLOCK
from app.backends.downloads.ranges import wanted_part
from app.model.problem import CheckResult, Passed, as_sentence, note, warning

# Only the first of the file's two blocks is asked for, so the cache never keeps the file.
_SIZE, _ASKED = 2 * BLOCK, 1000
_SAID = "Node runs."


def trial_script(url: str) -> str:
    return f"""
        console.log('{_SAID}');
        const headers = {{ range: 'bytes=0-{_ASKED - 1}' }};
        require('http')
            .get('{url}', {{ headers }}, (reply) => reply.pipe(process.stdout))
            .on('error', () => {{}});
    """


@asynccontextmanager
async def trial_origin() -> AsyncIterator[str]:
    """Serve one file on loopback, and yield its URL."""
    name = secrets.token_hex(8)

    async def answer(request: web.BaseRequest) -> web.Response:
        part = wanted_part(request.headers.get(hdrs.RANGE), _SIZE) or range(1)
        named = f"bytes {part.start}-{part.stop - 1}/{_SIZE}"
        headers = {"ETag": f'"{name}"', "Content-Range": named}
        return web.Response(status=206, headers=headers, body=b"x" * len(part))

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/{name}"
    finally:
        await runner.cleanup()


def trial_result(output: str, account: JobAccount) -> CheckResult | None:
    """Judge what Node printed. Return None if the runner has no Node that runs scripts."""
    if not output.startswith(_SAID):
        return None
    refusal = account.refusal
    if account.declined:
        headline = "The download cache has no room, so jobs download everything themselves."
        return note("host", "downloads-trial", headline, "Free disk, or raise `cache_budget`.")
    if account.requests and not refusal and output.endswith("x" * _ASKED):
        return Passed("host", "A trial download by the runner's Node went through the cache.")
    cause = f"The cache declined because {refusal}" if refusal else "Node did not reach the cache"
    return warning(
        "host",
        "downloads-trial",
        "A trial download by the runner's Node did not go through the download cache.",
        "Jobs still work, and download everything themselves. Put the cause right, or set "
        "`downloads.enabled = false`.",
        detail=as_sentence(cause),
    )
