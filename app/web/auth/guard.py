"""Checks every request's access. A route needs a token unless its handler is marked `public`."""

from collections.abc import Callable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from app.web.auth.access import ACCESS, CALLER, Caller, same
from app.web.inputs import form_of

CSRF_FIELD = "csrf"
CSRF_HEADER = "X-CSRF-Token"


def public(handler: Handler) -> Handler:
    """Mark a handler that needs no token. Put it below the route decorator."""
    vars(handler)["public"] = True
    return handler


def operator_only(handler: Handler) -> Handler:
    """Mark a GET handler that the read token may not reach. Put it below the route decorator."""
    vars(handler)["operator_only"] = True
    return handler


def accepts(max_bytes: int) -> Callable[[Handler], Handler]:
    """Let the operator send a larger body to a handler. Put this below the route decorator."""

    def mark(handler: Handler) -> Handler:
        vars(handler)["max_body"] = max_bytes
        return handler

    return mark


async def admit(request: web.Request) -> web.Request:
    """Return the request with its caller attached, or raise if the caller may not make it."""
    handler = request.match_info.handler
    if caller := _identify(request):
        request[CALLER] = caller
    if getattr(handler, "public", False):
        return request
    if caller is None:
        raise web.HTTPUnauthorized(
            text="Send a valid token as `Authorization: Bearer TOKEN`.",
            headers={hdrs.WWW_AUTHENTICATE: "Bearer"},
        )
    changes = request.method not in (hdrs.METH_GET, hdrs.METH_HEAD)
    if (changes or getattr(handler, "operator_only", False)) and not caller.may_change:
        raise web.HTTPForbidden(text="The read token can look, but cannot change anything.")
    if changes:
        if max_body := getattr(handler, "max_body", None):
            request = request.clone(client_max_size=max_body)
        await check_csrf(request, caller)
    return request


async def check_csrf(request: web.Request, caller: Caller) -> None:
    if caller.csrf is None:
        return
    given = request.headers.get(CSRF_HEADER) or (await form_of(request)).get(CSRF_FIELD, "")
    if not same(given, caller.csrf):
        raise web.HTTPForbidden(text="This form is out of date. Go back, reload, and try again.")


def _identify(request: web.Request) -> Caller | None:
    access = request.app[ACCESS]
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "bearer" and (role := access.role_of(token.strip())):
        return Caller(role)
    # An unknown Authorization header is no error, because a proxy may send one of its own.
    session = request.cookies.get(access.cookie_name)
    return access.caller_of(session) if session else None
