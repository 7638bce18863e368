"""Serves the Capacity page, and the buttons that apply and undo its advice."""

from aiohttp import web

from app.capacity.whatif.trials import in_words
from app.settings import SettingsError
from app.web.capacity.view import back_to, capacity_page, capacity_report
from app.web.inputs import form_of
from app.web.render import json_reply
from app.web.services import SERVICES

routes = web.RouteTableDef()


@routes.get("/api/v1/capacity")
async def advice(request: web.Request) -> web.Response:
    return json_reply(capacity_report(request.app[SERVICES]))


@routes.get("/capacity")
async def show(request: web.Request) -> web.Response:
    return capacity_page(request)


@routes.post("/capacity/apply")
async def apply(request: web.Request) -> web.Response:
    """Apply the advice that the form spells out, so that an old page cannot apply other advice."""
    advisor, asked = request.app[SERVICES].advisor, (await form_of(request)).get("changes")
    offered = advisor.recommendations.items if advisor.recommendations else ()
    changes = next((r.changes for r in offered if in_words(r.changes) == asked), ())
    if not changes:
        return back_to(request, "advice", "That advice is out of date. Nothing changed.", ok=False)
    try:
        await advisor.applied.apply(changes)
    except SettingsError as error:
        return back_to(request, "advice", str(error), ok=False)
    return back_to(request, "advice")


@routes.post("/capacity/undo")
async def undo(request: web.Request) -> web.Response:
    try:
        changes = await request.app[SERVICES].advisor.applied.undo()
    except SettingsError as error:
        return back_to(request, "advice", str(error), ok=False)
    if not changes:
        return back_to(request, "advice", "There is nothing to undo.", ok=False)
    restored = " and ".join(f"{change.key} is {change.before}" for change in changes)
    return back_to(request, "advice", f"Undone: {restored} again.")
