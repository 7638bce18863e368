"""Puts the routes behind one middleware, which checks access and turns errors into replies."""

import logging
from importlib.resources import files

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from cachetools import TTLCache

from app import version
from app.scaler.controls import Refused, Unknown
from app.settings import SettingsError
from app.settings.live import UnknownSetting
from app.status.wording import explain
from app.store.errors import StoreError
from app.web import capacity, events, metrics, setup
from app.web.api import caches as caches_api
from app.web.api import health, jobs
from app.web.api import runners as runners_api
from app.web.api import settings as settings_api
from app.web.auth import signin
from app.web.auth.access import ACCESS, CALLER, Access
from app.web.auth.guard import admit, public
from app.web.pages import (
    alerts,
    caches,
    doctor,
    github,
    job,
    machine,
    overview,
    queue,
    runners,
    search,
    settings,
    workflows,
)
from app.web.prefix import PrefixedRoutes, without_prefix
from app.web.render import FLASHES, content_policy, json_reply, page
from app.web.services import SERVICES, Services

log = logging.getLogger(__name__)

_PAGES = (
    *(overview, queue, job, search, runners, machine, workflows),
    *(caches, capacity, github, doctor, alerts, settings),
)
_API = (caches_api, health, jobs, runners_api, settings_api)
MODULES = (*_PAGES, *_API, setup, signin, metrics, events)
# A handler can take more with `accepts`, or by reading the stream as /webhook does.
MAX_BODY = 64 * 1024

_FOR_PROGRAMS = ("/api/", "/metrics", "/healthz", "/webhook", "/events")
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": content_policy(),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_app(services: Services, access: Access, webhook_handler: Handler) -> web.Application:
    app = web.Application(middlewares=[_serve], client_max_size=MAX_BODY)
    app[SERVICES] = services
    app[ACCESS] = access
    app[FLASHES] = TTLCache(100, 60, timer=services.clock.monotonic)
    app[events.STREAMS] = streams = events.Streams(services.clock)
    sources = services.demand, services.scaler, services.settings
    for part in (*sources, services.admission, services.advisor, services.monitor):
        part.changed.connect(streams.notify)
    app[metrics.METRICS] = metrics.Metrics(services)
    services.demand.work.on_commit(app[metrics.METRICS].count_starts)
    app.on_startup.append(signin.recall_sign_outs)
    app.on_shutdown.append(streams.close)
    app.on_response_prepare.append(_add_headers)

    @public
    async def webhook(request: web.Request) -> web.StreamResponse:
        return await webhook_handler(request)

    app.router.add_post("/webhook", webhook)
    for asset in files("app.web").joinpath("static").iterdir():
        app.router.add_get(f"/static/{asset.name}", _asset(asset.name, asset.read_bytes()))
    for module in MODULES:
        app.add_routes(module.routes)
    app.router.register_resource(PrefixedRoutes(app))
    return app


def _asset(name: str, body: bytes) -> Handler:
    @public
    async def handler(_request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    return handler


@web.middleware
async def _serve(request: web.Request, handler: Handler) -> web.StreamResponse:
    request = without_prefix(request)
    try:
        return await handler(await admit(request))
    except web.HTTPError as error:
        unrouted = error is request.match_info.http_exception
        sentence = f"Nothing here answers {request.method} {request.path}."
        response = _failure(request, error.status, sentence if unrouted else error.text or "")
        for name in (hdrs.WWW_AUTHENTICATE, hdrs.ALLOW, hdrs.RETRY_AFTER):
            if name in error.headers:
                response.headers[name] = error.headers[name]
        return response
    except (web.RequestPayloadError, ConnectionError):
        return _failure(request, 400, "The request's body could not be read.")
    except UnknownSetting as error:
        return _failure(request, 404, str(error))
    except Refused as error:
        return _failure(request, 404 if isinstance(error, Unknown) else 409, explain(error.reason))
    except SettingsError as error:
        return _failure(request, 400, str(error))
    except StoreError as error:
        log.error("cannot answer a request: %s", error)
        return _failure(request, 503, f"The database is not available. {error}")


def _failure(request: web.Request, status: int, sentence: str) -> web.Response:
    if request.path.startswith(_FOR_PROGRAMS):
        return json_reply({"error": sentence.encode(errors="replace").decode()}, status)
    if status == web.HTTPUnauthorized.status_code:
        return signin.sign_in_form(request, request.raw_path if request.method == "GET" else "/")
    return page(request, "error.html", status=status, code=status, sentence=sentence)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if CALLER in request:
        response.headers[version.HEADER] = str(version.running())
