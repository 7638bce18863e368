"""Serves the list of finished jobs, as a page and through the API."""

import asyncio
from datetime import UTC, date, datetime, time
from typing import Any

from aiohttp import web
from pydantic import BaseModel, Field

from app.capacity.series import DAY
from app.store.history_search import HistoryFilter, search
from app.web.inputs import parsed
from app.web.render import json_reply, page
from app.web.services import SERVICES

OUTCOMES = ("success", "failure", "cancelled", "timed_out", "skipped")

routes = web.RouteTableDef()


class HistoryQuery(BaseModel):
    repo: str | None = None
    workflow: str | None = None
    pool: str | None = None
    host: str | None = None
    outcome: str | None = None
    since: date | None = None
    until: date | None = None
    # This is the id of the last job on the previous page.
    before: int | None = Field(None, gt=-(2**63), lt=2**63)
    per_page: int = Field(100, ge=1, le=1000)


@routes.get("/api/v1/history")
async def history(request: web.Request) -> web.Response:
    return json_reply(await _found(request, parsed(request.query, HistoryQuery)))


@routes.get("/history")
async def history_page(request: web.Request) -> web.Response:
    query, settings = parsed(request.query, HistoryQuery), request.app[SERVICES].settings.current
    choices = {"pool": settings.pools, "host": settings.hosts, "outcome": OUTCOMES}
    return page(
        request,
        "history.html",
        query=query,
        filtered=bool(query.model_fields_set - {"per_page"}),
        choices=choices,
        **await _found(request, query),
    )


async def _found(request: web.Request, query: HistoryQuery) -> dict[str, Any]:
    wanted = HistoryFilter(
        repo=query.repo,
        workflow=query.workflow,
        pool=query.pool,
        host=query.host,
        conclusion=query.outcome,
        since=_start_of(query.since) if query.since else None,
        until=_start_of(query.until) + DAY if query.until else None,
        before=query.before,
    )
    path, size = request.app[SERVICES].database.path, query.per_page
    jobs = await asyncio.to_thread(search, path, wanted, size + 1)
    return {"jobs": jobs[:size], "next_before": jobs[size - 1]["id"] if jobs[size:] else None}


def _start_of(day: date) -> float:
    return datetime.combine(day, time(), UTC).timestamp()
