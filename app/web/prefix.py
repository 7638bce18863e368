"""Routes `public_url`'s path too, so that pages work whether or not a proxy strips it."""

from aiohttp import web
from yarl import URL

from app.web.services import SERVICES

_INNER_PATH = "path without the prefix"
_STRIPPED = web.RequestKey("stripped", bool)


class PrefixedRoutes(web.PlainResource):
    """This resource is registered last, so it gets every path that no other route matches."""

    def __init__(self, app: web.Application) -> None:
        super().__init__("/")
        self._app = app

    async def resolve(
        self, request: web.Request
    ) -> tuple[web.UrlMappingMatchInfo | None, set[str]]:
        prefix, path = self._app[SERVICES].prefix, request.rel_url.raw_path
        if not prefix or not f"{path}/".startswith(f"{prefix}/") or _STRIPPED in request:
            return None, set()
        inner_path = path.removeprefix(prefix) or "/"
        inner = _at(request, inner_path)
        inner[_STRIPPED] = True
        match = await self._app.router.resolve(inner)
        match[_INNER_PATH] = inner_path
        return match, set()


def without_prefix(request: web.Request) -> web.Request:
    """Return the request as a proxy that strips the prefix would have sent it."""
    path = request.match_info.get(_INNER_PATH)
    return _at(request, path) if path else request


def _at(request: web.Request, path: str) -> web.Request:
    query = request.rel_url.raw_query_string
    return request.clone(rel_url=URL.build(path=path, query_string=query, encoded=True))
