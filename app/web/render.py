"""Turns templates into pages. All text is escaped, and every link honours `public_url`'s path."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
from aiohttp import web
from cachetools import TTLCache
from pydantic_core import to_json
from yarl import URL

from app.logs import inert
from app.model.units import counted, duration_text, size_text
from app.status.causes import CAUSES
from app.status.figures import (
    cpus_text,
    downloads_text,
    eta_text,
    job_size_text,
    share_text,
    shortened,
    usage_text,
)
from app.web import navigation
from app.web.auth.access import CALLER
from app.web.charts.axes import moment_text
from app.web.prose import pieces
from app.web.services import SERVICES

REFRESH_HEADER = "X-Stablehand-Refresh"  # A page sends this header when it refreshes itself.
_BEYOND_PLAIN_TEXT = re.compile(r"[^\t\n\r -~\xa0]+")


class Flash(NamedTuple):
    """A flash is the outcome of a form, shown once on the page that follows the form."""

    text: str
    ok: bool


FLASHES: web.AppKey[TTLCache[str | None, Flash]] = web.AppKey("flashes")

# The sources are read now, because an upgrade replaces their files under a running daemon.
_SOURCES = {t.name: t.read_text("utf-8") for t in files("app.web").joinpath("templates").iterdir()}
_templates = jinja2.Environment(
    loader=jinja2.DictLoader(_SOURCES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "causes": CAUSES,
    "navigation": navigation,
    "job_downloads": downloads_text,
    "job_size": job_size_text,
    "job_usage": usage_text,
}
_templates.filters |= {
    "cpus": cpus_text,
    "eta": eta_text,
    "counted": counted,
    "duration": duration_text,
    "moment": moment_text,
    "pieces": pieces,
    "number": "{:,.0f}".format,
    "share": share_text,
    "shortened": shortened,
    "size": size_text,
    "utc": lambda at: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z",
}


def compile_templates() -> None:
    """Compile the templates in advance, so that no first request holds up the event loop."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def content_policy(form_action: Sequence[str] = ()) -> str:
    origins = " ".join(["'self'", *(str(URL(url).origin()) for url in form_action)])
    return (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        f"connect-src 'self'; form-action {origins}; base-uri 'none'; frame-ancestors 'none'"
    )


def prefix_of(request: web.Request) -> str:
    return request.app[SERVICES].prefix


def url_for(request: web.Request, path: str, **query: str | int | None) -> str:
    """Return the link by which a browser reaches `path`. Empty query values are left out."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{prefix_of(request)}{path}{URL.build(query=given)}"


def page(
    request: web.Request,
    template: str,
    *,
    status: int = 200,
    form_action: Sequence[str] = (),
    **context: Any,
) -> web.Response:
    """`form_action` names other sites that the page's forms may be sent or redirected to."""
    services = request.app[SERVICES]
    html = rendered(
        template,
        **{
            "url": partial(url_for, request),
            "with_query": request.rel_url.update_query,
            "here": request.path,
            "viewer": request.get(CALLER),
            "flash": _take_flash(request),
            "notice": services.notice,
            "autoscale": services.settings.current.autoscale,
            "now": services.clock.now(),
            **context,
        },
    )
    return web.Response(
        body=html.encode(),
        status=status,
        content_type="text/html",
        charset="utf-8",
        headers={"Content-Security-Policy": content_policy(form_action)},
    )


def rendered(template: str, /, **context: Any) -> str:
    """Render a template, with control characters spelled out so that none can disguise a name."""
    html = _templates.get_template(template).render(context)
    return _BEYOND_PLAIN_TEXT.sub(lambda found: inert(found[0]), html)


def redirect(
    request: web.Request, path: str, message: str | None = None, *, ok: bool = True
) -> web.Response:
    """Send the browser to one of our pages, which shows `message` once."""
    if message:
        request.app[FLASHES][request[CALLER].csrf] = Flash(message, ok)
    return web.Response(status=303, headers={"Location": url_for(request, path)})


def json_reply(data: object, status: int = 200) -> web.Response:
    """`data` may hold dataclasses and enums."""
    return web.Response(body=to_json(data), status=status, content_type="application/json")


def _take_flash(request: web.Request) -> Flash | None:
    if CALLER not in request or REFRESH_HEADER in request.headers:
        return None
    return request.app[FLASHES].pop(request[CALLER].csrf, None)
