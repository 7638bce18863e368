"""The Capacity page and its API. Both show the last advice, and never read the history."""

from collections.abc import Iterator, Sequence
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from app.capacity.report import report
from app.capacity.sizing.ceiling import Level
from app.model.units import counted
from app.settings import SettingsError
from app.web import capacity_whatif, charts
from app.web.guard import accepts
from app.web.inputs import form_of, parsed
from app.web.paging import PageQuery
from app.web.render import json_reply, page, redirect
from app.web.services import SERVICES, Services

routes = web.RouteTableDef()


@routes.get("/api/v1/capacity")
async def advice(request: web.Request) -> web.Response:
    return json_reply(_report(request.app[SERVICES]))


@routes.get("/api/v1/capacity/whatif")
async def replay(request: web.Request) -> web.Response:
    return json_reply(request.app[SERVICES].advisor.replays.latest)


@routes.post("/api/v1/capacity/whatif")
async def start_replay(request: web.Request) -> web.Response:
    await capacity_whatif.start_from_json(request)
    return json_reply(request.app[SERVICES].advisor.replays.latest, status=202)


@routes.delete("/api/v1/capacity/whatif")
async def stop_replay(request: web.Request) -> web.Response:
    await request.app[SERVICES].advisor.replays.stop()
    return json_reply({"message": "No replay is running."})


@routes.get("/capacity")
async def capacity_page(request: web.Request) -> web.Response:
    return _page(request)


@routes.post("/capacity/whatif")
@accepts(capacity_whatif.MAX_UPLOAD)
async def whatif_form(request: web.Request) -> web.Response:
    try:
        await capacity_whatif.start_from_form(request)
    except web.HTTPBadRequest as error:
        return _page(request, typed=await form_of(request), refusal=error.text)
    return _to_whatif(request)


@routes.post("/capacity/whatif/stop")
async def stop_form(request: web.Request) -> web.Response:
    await request.app[SERVICES].advisor.replays.stop()
    return _to_whatif(request)


def _to_whatif(request: web.Request) -> web.Response:
    response = redirect(request, "/capacity")
    response.headers["Location"] += "#whatif"
    return response


class Ceiling(BaseModel):
    host: str
    ceiling: int


@routes.post("/capacity/ceiling")
async def apply_ceiling(request: web.Request) -> web.Response:
    form = parsed(await form_of(request), Ceiling)
    try:
        await request.app[SERVICES].settings.store(f"hosts.{form.host}.ceiling", form.ceiling)
    except SettingsError as error:
        return redirect(request, "/capacity", str(error), ok=False)
    return redirect(request, "/capacity", f"The ceiling of {form.host} is now {form.ceiling}.")


def _report(services: Services) -> dict[str, Any]:
    advisor, snapshot = services.advisor, services.scaler.snapshot
    settings, health = services.settings.current, services.demand.feeds.health
    figures = report(advisor.advice, advisor.score, advisor.prewarmer, snapshot, settings)
    if advisor.advice.at is None:
        figures["verdict"] = "The history is being read."
    return {
        **figures,
        "simulated": advisor.simulated,
        "fetch": health.history,
        "notes": list(_notes(services)),
    }


def _notes(services: Services) -> Iterator[str]:
    health = services.demand.feeds.health
    if services.advisor.problem:
        yield services.advisor.problem
    if (fetch := health.history).repos_done < fetch.repos:
        yield (
            f"Past jobs are being fetched from GitHub: {fetch.fraction:.0%} done, with "
            f"{fetch.repos_done:,} of {counted(fetch.repos, 'repo')} complete."
        )
    if health.cron_unreadable:
        yield (
            "The forecast uses history alone for "
            f"{', '.join(health.cron_unreadable)}: reading cron lines needs `contents: read`."
        )


def _page(
    request: web.Request, typed: dict[str, str] | None = None, refusal: str | None = None
) -> web.Response:
    services = request.app[SERVICES]
    figures, replay = _report(services), services.advisor.replays.latest
    return page(
        request,
        "capacity.html",
        status=400 if refusal else 200,
        report=figures,
        paged=parsed(request.query, PageQuery).of(len(figures["sizing"])),
        charts={host["name"]: _load_chart(host["levels"]) for host in figures["hosts"]},
        replay=replay,
        form=capacity_whatif.form_values(replay.asked) | (typed or {}),
        refusal=refusal,
    )


def _load_chart(levels: Sequence[Level]) -> charts.Chart | None:
    if not levels:
        return None
    sure = [level.load if level.enough else None for level in levels]
    unsure = [None if level.enough else level.load for level in levels]
    series = [charts.Series("Median load", sure, "accent", "bars")]
    if not all(level.enough for level in levels):
        series.append(charts.Series("Too few samples", unsure, "muted", "bars"))
    ticks = [(slot + 0.5, str(level.jobs)) for slot, level in enumerate(levels)]
    names = [counted(level.jobs, "job") for level in levels]
    return charts.chart("Load by jobs at once", series, names, ticks[:: len(ticks) // 13 + 1])
