"""Keeps each page of set-up to its own stage, so that none can change what is already set up."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto

from aiohttp import web
from aiohttp.typedefs import Handler

from app.settings.live import LiveSettings
from app.web.auth.guard import operator_only
from app.web.render import redirect
from app.web.services import SERVICES, Services
from app.web.setup import files
from app.web.setup.files import NotWritten, Table
from app.web.setup.progress import Paste, SetupProgress, is_open

Step = Callable[[web.Request, Services, SetupProgress], Awaitable[web.Response]]


class Stage(Enum):
    """The stage is named after the first thing that the settings lack."""

    APP = auto()
    HOST = auto()
    NOTHING = auto()


def stage_of(services: Services) -> Stage:
    settings = services.settings.current
    if settings.github.app_id is None:
        return Stage.APP
    # A variable that tunes a host also creates that host, but does not count as an answer to
    # set-up.
    answered = settings.pools or services.settings.layers.file.get("hosts")
    return Stage.NOTHING if answered else Stage.HOST


def during(*stages: Stage) -> Callable[[Step], Handler]:
    def decorate(step: Step) -> Handler:
        async def handler(request: web.Request) -> web.Response:
            services = request.app[SERVICES]
            if not await is_open(services):
                return redirect(request, "/")
            if stage_of(services) not in stages:
                return elsewhere(request)
            return await step(request, services, await SetupProgress.load(services))

        return operator_only(handler)

    return decorate


def elsewhere(request: web.Request) -> web.Response:
    """Redirect to the current step of set-up, and warn if a posted form was discarded."""
    unused = "Those answers were not saved: set-up has moved on, perhaps in another tab."
    return redirect(request, "/setup", unused if request.method == "POST" else None, ok=False)


def configure(settings: LiveSettings, tables: list[Table]) -> Paste | None:
    """Write and load `tables`, or return them to be pasted. Invalid tables raise SettingsError."""
    settings.reload()  # The file may have been edited a moment ago.
    files.check(settings.layers, tables)
    try:
        files.edit(settings.path, tables)
    except NotWritten as refusal:
        return Paste(text=files.to_paste(settings.layers, tables), reason=str(refusal))
    settings.reload()
    return None
