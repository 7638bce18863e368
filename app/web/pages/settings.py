"""The Settings page lists every setting with its source, and edits or resets it in place."""

from typing import NamedTuple
from urllib.parse import quote, urlencode

from aiohttp import web
from pydantic import BaseModel

from app.settings import SettingsError
from app.settings.describe import as_text, from_text
from app.settings.live import LiveSettings
from app.web import actions
from app.web.inputs import form_of, parsed
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views.settings import choices, is_changed, mentions, sections_of

routes = web.RouteTableDef()


class SettingsQuery(BaseModel):
    q: str = ""
    changed: bool = False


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
    back = _path_with(parsed(request.query, SettingsQuery))
    try:
        if "reset" in form or (not text.strip() and _needs_a_value(services.settings, key)):
            message = await actions.reset_setting(services, key)
        else:
            value = from_text(key, text, services.settings.row(key).value)
            message = await actions.store_setting(services, key, value)
    except SettingsError as error:
        return _settings_page(request, Rejected(key, text, str(error)))
    return redirect(request, f"{back}#{quote(key)}", message)


def _path_with(query: SettingsQuery) -> str:
    """The forms post to this path, so that saving a setting keeps the search."""
    given = urlencode(query.model_dump(exclude_defaults=True))
    return f"/settings?{given}" if given else "/settings"


def _needs_a_value(settings: LiveSettings, key: str) -> bool:
    try:
        settings.preview({key: from_text(key, "", settings.row(key).value)})
    except SettingsError:
        return True
    return False


def _settings_page(request: web.Request, rejected: Rejected | None = None) -> web.Response:
    services = request.app[SERVICES]
    query, rows = parsed(request.query, SettingsQuery), services.settings.rows()
    shown = [
        row
        for row in rows
        if (rejected and rejected.key == row.key)
        or (mentions(row, query.q) and (is_changed(row) or not query.changed))
    ]
    return page(
        request,
        "settings.html",
        status=400 if rejected else 200,
        sections=sections_of(shown),
        query=query,
        form_path=_path_with(query),
        shown=len(shown),
        total=len(rows),
        editable={row.key for row in rows if row.editable},
        choices=choices(services.settings.current),
        as_text=as_text,
        path=services.settings.path,
        problems=services.settings.problems,
        set_aside=services.settings.set_aside,
        may_store=services.settings.current.stored_settings,
        rejected=rejected,
    )
