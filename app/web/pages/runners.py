"""Hosts, runners and admission control, and the record of what the scaler decided."""

from aiohttp import web

from app.scaler.controls import Refused
from app.status.wording import describe, explain
from app.web import actions
from app.web.guard import CSRF_FIELD
from app.web.inputs import form_of, parsed
from app.web.paging import PageQuery
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views import fleet

MAX_DECISIONS = 1000

routes = web.RouteTableDef()


@routes.get("/runners")
async def runners(request: web.Request) -> web.Response:
    return await _runners_page(request, typed={})


@routes.post("/runners")
async def add_runner(request: web.Request) -> web.Response:
    typed = await form_of(request)
    typed.pop(CSRF_FIELD, None)
    try:
        _, message = await actions.add_runner(
            request.app[SERVICES], parsed(typed, actions.NewRunner)
        )
    except Refused as refusal:
        return await _runners_page(request, typed, explain(refusal.reason))
    return redirect(request, "/runners", message)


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
    paged = query.of(len(latest))
    return page(request, "decisions.html", decisions=latest[paged.rows], paged=paged)


async def _runners_page(
    request: web.Request, typed: dict[str, str], refusal: str | None = None
) -> web.Response:
    services = request.app[SERVICES]
    await services.settled()
    admission = await services.admission.report()
    present = fleet.present_runners(services)
    paged = parsed(request.query, PageQuery).of(len(present))
    return page(
        request,
        "runners.html",
        status=409 if refusal else 200,
        hosts=fleet.hosts(services),
        limits=services.settings.current.hosts,
        failing=fleet.failing_launches(services),
        problems=list(map(describe, services.scaler.problems)),
        runners=[fleet.runner_view(services, runner) for runner in present[paged.rows]],
        paged=paged,
        pools=list(services.settings.current.pools),
        admission=admission,
        typed=typed,
        refusal=refusal,
    )
