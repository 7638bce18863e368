"""The Settings page lists every setting with its source, and edits or resets it in place."""

from collections import defaultdict
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from app.settings import SettingsError
from app.settings.describe import as_text, from_text
from app.settings.live import LiveSettings
from app.web import actions
from app.web.inputs import form_of
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views.settings import choices

routes = web.RouteTableDef()


class Rejected(NamedTuple):
    key: str
    text: str  # The text is kept as it was typed, so that it can be corrected.
    why: str


@routes.get("/settings")
async def settings(request: web.Request) -> web.Response:
    return _settings_page(request)


@routes.post("/settings")
async def change(request: web.Request) -> web.Response:
    services, form = request.app[SERVICES], await form_of(request)
    key, text = form.get("key", ""), form.get("value", "")
    try:
        if "reset" in form or (not text.strip() and _needs_a_value(services.settings, key)):
            message = await actions.reset_setting(services, key)
        else:
            value = from_text(key, text, services.settings.row(key).value)
            message = await actions.store_setting(services, key, value)
    except SettingsError as error:
        return _settings_page(request, Rejected(key, text, str(error)))
    return redirect(request, f"/settings#{quote(key)}", message)


def _needs_a_value(settings: LiveSettings, key: str) -> bool:
    try:
        settings.preview({key: from_text(key, "", settings.row(key).value)})
    except SettingsError:
        return True
    return False


def _settings_page(request: web.Request, rejected: Rejected | None = None) -> web.Response:
    services = request.app[SERVICES]
    rows = services.settings.rows()
    sections = defaultdict(list)
    for row in sorted(rows, key=lambda row: not row.editable):
        sections[row.key.rpartition(".")[0]].append(row)
    return page(
        request,
        "settings.html",
        status=400 if rejected else 200,
        sections=sections,
        editable={row.key for row in rows if row.editable},
        choices=choices(services.settings.current),
        as_text=as_text,
        path=services.settings.path,
        problems=services.settings.problems,
        set_aside=services.settings.set_aside,
        may_store=services.settings.current.stored_settings,
        rejected=rejected,
    )
