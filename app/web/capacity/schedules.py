"""Handles the forms that add a window to a pool's schedule, and remove a window."""

from collections.abc import Iterable

from aiohttp import web

from app.capacity.forecast.schedules import window_text
from app.settings import SettingsError
from app.settings.live import LiveSettings
from app.settings.pools import WEEKDAYS, Window
from app.web.capacity.view import back_to, capacity_page
from app.web.inputs import form_of, parsed
from app.web.services import SERVICES

routes = web.RouteTableDef()


@routes.post("/capacity/schedule")
async def add_window(request: web.Request) -> web.Response:
    settings, form = request.app[SERVICES].settings, await form_of(request)
    pool = form.get("pool", "")
    try:
        # Duplicates are dropped, so a form that is sent twice adds one window.
        await _store(settings, pool, dict.fromkeys([*_windows(settings, pool), _window(form)]))
    except web.HTTPBadRequest as error:
        return capacity_page(request, "schedule", form, error.text or "")
    except SettingsError as error:
        return capacity_page(request, "schedule", form, str(error))
    return back_to(request, "schedules", f"The schedule of {pool} is saved.")


@routes.post("/capacity/schedule/remove")
async def remove_window(request: web.Request) -> web.Response:
    settings, form = request.app[SERVICES].settings, await form_of(request)
    pool = form.get("pool", "")
    try:
        kept = (w for w in _windows(settings, pool) if window_text(w) != form.get("window"))
        await _store(settings, pool, kept)
    except SettingsError as error:
        return back_to(request, "schedules", str(error), ok=False)
    return back_to(request, "schedules", f"The schedule of {pool} is saved.")


def _window(form: dict[str, str]) -> Window:
    days = tuple(day for day in WEEKDAYS if form.get(day))
    if not days:
        raise SettingsError("Choose one day at least.")
    fields = {name: form.get(name, "") for name in ("start", "end", "timezone", "min")}
    return parsed(fields, Window).model_copy(update={"days": days})


def _windows(settings: LiveSettings, pool: str) -> tuple[Window, ...]:
    if pool not in settings.current.pools:
        raise SettingsError("That pool is no longer in the settings.")
    return settings.current.pools[pool].schedule


async def _store(settings: LiveSettings, pool: str, windows: Iterable[Window]) -> None:
    await settings.store(f"pools.{pool}.schedule", [w.model_dump(mode="json") for w in windows])
