"""Serves the page of hosts, runners and job hooks, and the page of the scaler's decisions."""

import asyncio
import secrets

from aiohttp import web
from cachetools import LRUCache

from app.model.runner import Runner
from app.planner.by_hand import NEEDS_FORCE
from app.scaler.controls import Refused
from app.status.schedules import schedules
from app.status.wording import describe, explain
from app.web import actions
from app.web.auth.guard import CSRF_FIELD, operator_only
from app.web.inputs import form_of, parsed
from app.web.paging import PageQuery
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views import fleet
from app.web.views.runners import existing_runners, log_of, present_runners, runner_view

MAX_DECISIONS = 1000
_FORCE = 'Tick "Even if the host has no room" to add it all the same.'

# Additions are remembered by the id of their form, so that a double click adds one runner.
_additions = LRUCache[str, asyncio.Task[tuple[Runner, str]]](100)

routes = web.RouteTableDef()


@routes.get("/runners")
async def runners(request: web.Request) -> web.Response:
    return await _runners_page(request, typed={})


@routes.post("/runners")
async def add_runner(request: web.Request) -> web.Response:
    typed = await form_of(request)
    typed.pop(CSRF_FIELD, None)
    form_id = typed.pop("form_id", None) or secrets.token_hex(8)
    if form_id not in _additions:
        adding = actions.add_runner(request.app[SERVICES], parsed(typed, actions.NewRunner))
        _additions[form_id] = asyncio.create_task(adding, name="add a runner")
    try:
        _, message = await asyncio.shield(_additions[form_id])
    except Refused as refusal:
        reason = refusal.reason
        text = f"{describe(reason)} {_FORCE}" if reason.code == NEEDS_FORCE else explain(reason)
        return await _runners_page(request, typed, text)
    return redirect(request, "/runners", message)


@routes.get("/runners/{name}/log")
@operator_only
async def runner_log(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    return page(
        request, "runner_log.html", name=name, log=await log_of(request.app[SERVICES], name)
    )


@routes.post("/{what:runners}/{verb:drain|resume|remove|kill}")
@routes.post("/{what:hosts}/{verb:drain|resume}")
async def change(request: web.Request) -> web.Response:
    act = actions.change_host if request.match_info["what"] == "hosts" else actions.change_runner
    name = (await form_of(request)).get("name", "")
    try:
        message = await act(request.app[SERVICES], name, request.match_info["verb"])
    except Refused as refusal:
        return redirect(request, "/runners", explain(refusal.reason), ok=False)
    return redirect(request, "/runners", message)


@routes.get("/decisions")
async def decisions(request: web.Request) -> web.Response:
    query = parsed(request.query, PageQuery)
    latest = await request.app[SERVICES].journal.latest(MAX_DECISIONS)
    paged = query.within(len(latest))
    return page(request, "decisions.html", decisions=latest[paged.rows], paged=paged)


async def _runners_page(
    request: web.Request, typed: dict[str, str], refusal: str | None = None
) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    admission = await services.admission.report()
    settings = services.settings.current
    present = present_runners(services)
    paged = parsed(request.query, PageQuery).within(len(present))
    return page(
        request,
        "runners.html",
        status=409 if refusal else 200,
        hosts=fleet.hosts(services),
        limits=settings.hosts,
        problems=[p for p in services.monitor.assess().problems if p.path == "/runners"],
        runners=[runner_view(services, runner) for runner in present[paged.rows]],
        on_hosts=len(existing_runners(services)),
        paged=paged,
        pools=list(settings.pools),
        schedules=schedules(services.scaler.snapshot, services.scaler.plan, settings),
        admission=admission,
        typed=typed,
        refusal=refusal,
        form_id=secrets.token_hex(8),
    )
