"""Serves the list of finished jobs, as a page and through the API."""

import asyncio
from typing import Any

from aiohttp import web
from pydantic import BaseModel, Field

from app.status.history import finished_jobs, parse_time
from app.status.outcomes import outcome_of
from app.store.history_search import FAILED, HistoryFilter
from app.web.inputs import parsed
from app.web.render import json_reply, page
from app.web.services import SERVICES

_CONCLUSIONS = ("success", "failure", "timed_out", "cancelled", "skipped")
OUTCOMES = {FAILED: "Any failure", **{c: outcome_of(c).words for c in _CONCLUSIONS}}

routes = web.RouteTableDef()


class HistoryQuery(BaseModel):
    repo: str | None = None
    workflow: str | None = None
    pool: str | None = None
    host: str | None = None
    outcome: str | None = None
    since: str | None = None
    until: str | None = None
    # This is the id of the last job on the previous page.
    before: int | None = Field(None, gt=-(2**63), lt=2**63)
    per_page: int = Field(100, ge=1, le=1000)


@routes.get("/api/v1/history")
async def history(request: web.Request) -> web.Response:
    query = parsed(request.query, HistoryQuery)
    return json_reply(await _found(request, query, _filter_of(request, query)))


@routes.get("/history")
async def history_page(request: web.Request) -> web.Response:
    query, settings = parsed(request.query, HistoryQuery), request.app[SERVICES].settings.current
    try:
        wanted = _filter_of(request, query)
    except web.HTTPBadRequest as error:  # The form is shown again, with what was typed.
        mistake, wanted = error.text, HistoryFilter()
        found: dict[str, Any] = {"jobs": [], "next_before": None}
    else:
        mistake, found = None, await _found(request, query, wanted)
    return page(
        request,
        "history.html",
        status=400 if mistake else 200,
        query=query,
        mistake=mistake,
        is_reversed=wanted.is_reversed,
        filtered=bool(query.model_fields_set - {"per_page"}),
        choices={
            "pool": {name: name for name in settings.pools},
            "host": {name: name for name in settings.hosts},
            "outcome": OUTCOMES,
        },
        outcome_of=outcome_of,
        **found,
    )


def _filter_of(request: web.Request, query: HistoryQuery) -> HistoryFilter:
    now = request.app[SERVICES].clock.now()

    def time_of(field: str, text: str | None) -> float | None:
        try:
            return parse_time(text, now, end_of_day=field == "until") if text else None
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"{field}: {error}.") from None

    since, until = time_of("since", query.since), time_of("until", query.until)
    places = query.repo, query.workflow, query.pool, query.host
    return HistoryFilter(*places, query.outcome, since, until, query.before)


async def _found(
    request: web.Request, query: HistoryQuery, wanted: HistoryFilter
) -> dict[str, Any]:
    path = request.app[SERVICES].database.path
    return await asyncio.to_thread(finished_jobs, path, wanted, query.per_page)
