"""Signs a browser in, by a single-use link or by either token, and signs it out again."""

import re
from contextlib import suppress

from aiohttp import web

from app.store.errors import StoreError
from app.store.settings import Facts
from app.web.auth.access import ACCESS, CALLER, SESSION_LIFE, Caller, Role
from app.web.auth.guard import check_csrf, public
from app.web.inputs import form_of, proxied_https
from app.web.render import page, prefix_of, redirect
from app.web.services import SERVICES

routes = web.RouteTableDef()

_SIGNED_OUT = "signed-out"

# This allows one leading slash and only URL characters, so no browser can read it as another host.
LOCAL_PATH = r"^/(?:[A-Za-z0-9_.~?][A-Za-z0-9_.~?/%&=+:@,;!$'()*#-]*)?$"


def sign_in_form(
    request: web.Request, next: str, problem: str | None = None, status: int = 401
) -> web.Response:
    public_url = request.app[SERVICES].settings.current.public_url
    return page(
        request, "sign_in.html", status=status, next=next, problem=problem, public_url=public_url
    )


@routes.get("/sign-in", allow_head=False)
@public
async def follow_link(request: web.Request) -> web.Response:
    if "code" not in request.query:
        return sign_in_form(request, "/", status=200)
    if next := request.app[ACCESS].redeem(request.query["code"]):
        return await _start_session(request, Role.OPERATOR, next)
    if CALLER in request:
        return redirect(request, "/")
    return sign_in_form(request, "/", "That link has been used, or has expired.")


@routes.post("/sign-in")
@public
async def sign_in(request: web.Request) -> web.Response:
    form = await form_of(request)
    next = form.get("next", "/")
    if role := request.app[ACCESS].role_of(form.get("token", "").strip()):
        return await _start_session(request, role, next)
    return sign_in_form(request, next, "That is not one of this daemon's tokens.")


@routes.post("/sign-out")
@public
async def sign_out(request: web.Request) -> web.Response:
    response = redirect(request, "/sign-in")
    access, caller = request.app[ACCESS], request.get(CALLER)
    if caller and caller.claim:
        await check_csrf(request, caller)
        await _end_session(request, caller)
        response.del_cookie(access.cookie_name, path=prefix_of(request) or "/")
    return response


async def recall_sign_outs(app: web.Application) -> None:
    app[ACCESS].signed_out = await Facts(app[SERVICES].database).get(_SIGNED_OUT) or {}


async def _end_session(request: web.Request, caller: Caller) -> None:
    access = request.app[ACCESS]
    access.end_session(caller)
    await Facts(request.app[SERVICES].database).put(_SIGNED_OUT, access.signed_out)


async def _start_session(request: web.Request, role: Role, next: str) -> web.Response:
    access = request.app[ACCESS]
    if (former := request.get(CALLER)) and former.claim:
        # The operator must be able to sign in and see that the disk is full.
        with suppress(StoreError):
            await _end_session(request, former)
    response = redirect(request, next if re.fullmatch(LOCAL_PATH, next) else "/")
    response.set_cookie(
        access.cookie_name,
        access.new_session(role, former),
        max_age=SESSION_LIFE,
        path=prefix_of(request) or "/",
        secure=_over_https(request),
        httponly=True,
        samesite="Lax",  # "Strict" would drop the cookie on GitHub's redirect back to set-up.
    )
    return response


def _over_https(request: web.Request) -> bool:
    public_url = request.app[SERVICES].settings.current.public_url or ""
    return public_url.startswith("https:") or proxied_https(request)
