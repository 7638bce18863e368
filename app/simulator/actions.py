"""Publishes Node actions, and serves their archives to runners and, if public, to anyone."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web

from app.simulator.model import SimAction
from app.simulator.runs import Runs
from app.simulator.shapes import sha

RESTORE_SCRIPT = Path(__file__).with_name("restore.js")
_ARCHIVE = "/{owner}/{repo}/archive/{sha}.tar.gz"


def tar_of(files: Mapping[str, bytes], commit: str | None = None) -> bytes:
    """Return a plain archive, or a compressed one as `git archive` makes it for a commit."""
    packed = io.BytesIO()
    with (
        tarfile.open(fileobj=packed, mode="w:gz", pax_headers={"comment": commit})
        if commit
        else tarfile.open(fileobj=packed, mode="w")
    ) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


class Actions:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._published: dict[tuple[str, str], SimAction] = {}

    def publish(
        self, name: str, files: Mapping[str, bytes] | None = None, *, private: bool = False
    ) -> SimAction:
        """Publish a new commit of `OWNER/REPO`. Without `files`, its code is `restore.js`."""
        files = files or {"index.js": RESTORE_SCRIPT.read_bytes()}
        commit = sha((name, len(self._published)))
        top = f"{name.partition('/')[2]}-{commit}"
        archive = tar_of({f"{top}/{path}": content for path, content in files.items()}, commit)
        action = self._published[name.lower(), commit] = SimAction(name, commit, private, archive)
        return action

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(_ARCHIVE, self._redirect),
            web.get(f"/_codeload{_ARCHIVE}", self._serve_anyone),
            web.get(f"/_actions{_ARCHIVE}", self._serve_runner),
        ]

    def _action(self, request: web.Request, *, is_authorized: bool = False) -> SimAction:
        named = request.match_info
        action = self._published.get((f"{named['owner']}/{named['repo']}".lower(), named["sha"]))
        if not action or (action.private and not is_authorized):
            raise web.HTTPNotFound
        return action

    async def _redirect(self, request: web.Request) -> web.Response:
        self._action(request)
        raise web.HTTPFound(f"/_codeload{request.path}")

    async def _serve_anyone(self, request: web.Request) -> web.Response:
        action = self._action(request)
        action.anonymous_downloads += 1
        return web.Response(body=action.archive, content_type="application/x-gzip")

    async def _serve_runner(self, request: web.Request) -> web.Response:
        if not self._runs.authorized(request.headers.get("Authorization", "")):
            raise web.HTTPUnauthorized
        action = self._action(request, is_authorized=True)
        action.runner_downloads += 1
        return web.Response(body=action.archive, content_type="application/x-gzip")
