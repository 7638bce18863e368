"""Serves the Schedules page, and its forms that add and remove a window of a pool's schedule."""

from collections.abc import Iterable, Mapping

from aiohttp import web

from app.capacity.forecast.schedules import window_text
from app.settings import SettingsError
from app.settings.live import LiveSettings
from app.settings.pools import WEEKDAYS, Window
from app.status.schedules import schedules
from app.web.inputs import form_of, parsed
from app.web.render import page, redirect
from app.web.services import SERVICES

_FIELDS = {"pool": "", "start": "08:00", "end": "18:00", "timezone": "UTC", "min": "2"}
_BLANK_FORM = _FIELDS | {str(day): "on" for day in WEEKDAYS[:5]}

routes = web.RouteTableDef()


@routes.get("/schedules")
async def show(request: web.Request) -> web.Response:
    return await _page(request, _BLANK_FORM)


@routes.post("/capacity/schedule")
async def add_window(request: web.Request) -> web.Response:
    settings, form = request.app[SERVICES].settings, await form_of(request)
    pool = form.get("pool", "")
    try:
        # Duplicates are dropped, so a form that is sent twice adds one window.
        await _store(settings, pool, dict.fromkeys([*_windows(settings, pool), _window(form)]))
    except web.HTTPBadRequest as error:
        return await _page(request, form, error.text)
    except SettingsError as error:
        return await _page(request, form, str(error))
    return redirect(request, "/schedules", f"The schedule of {pool} is saved.")


@routes.post("/capacity/schedule/remove")
async def remove_window(request: web.Request) -> web.Response:
    settings, form = request.app[SERVICES].settings, await form_of(request)
    pool = form.get("pool", "")
    try:
        kept = (w for w in _windows(settings, pool) if window_text(w) != form.get("window"))
        await _store(settings, pool, kept)
    except SettingsError as error:
        return redirect(request, "/schedules", str(error), ok=False)
    return redirect(request, "/schedules", f"The schedule of {pool} is saved.")


async def _page(
    request: web.Request, typed: Mapping[str, str], refusal: str | None = None
) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    settings = services.settings.current
    return page(
        request,
        "schedules.html",
        status=400 if refusal else 200,
        schedules=schedules(services.scaler.snapshot, services.scaler.plan, settings),
        settings=settings,
        form={**dict.fromkeys(_FIELDS, ""), **typed},
        refusal=refusal,
    )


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
