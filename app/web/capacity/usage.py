"""Serves the Usage page, its CSV download and its API."""

import asyncio
import io
from datetime import date, timedelta

from aiohttp import hdrs, web
from pydantic import BaseModel

from app.capacity.usage.report import (
    UsageKey,
    UsageReport,
    parse_month,
    parse_price,
    usage_report,
    write_csv,
)
from app.web.charts import plots
from app.web.inputs import parsed
from app.web.paging import PageQuery
from app.web.render import json_reply, page
from app.web.services import SERVICES

routes = web.RouteTableDef()


class UsageQuery(BaseModel):
    month: str | None = None
    by: UsageKey = "repo"
    price: str | None = None


@routes.get("/api/v1/usage")
async def usage(request: web.Request) -> web.Response:
    return json_reply(await _report(request))


@routes.get("/usage.csv")
async def download(request: web.Request) -> web.Response:
    write_csv(report := await _report(request), text := io.StringIO())
    name = f"usage-{report.month}-by-{report.by}.csv"
    return web.Response(
        # Without a byte order mark, Excel misreads accented letters.
        body=text.getvalue().encode("utf-8-sig"),
        content_type="text/csv",
        headers={hdrs.CONTENT_DISPOSITION: f'attachment; filename="{name}"'},
    )


@routes.get("/usage")
async def usage_page(request: web.Request) -> web.Response:
    query = parsed(request.query, UsageQuery)
    try:
        report = await _report(request)
    except web.HTTPBadRequest as error:
        return page(request, "usage.html", status=400, query=query, report=None, refusal=error.text)
    month = date.fromisoformat(f"{report.month}-01")
    return page(
        request,
        "usage.html",
        query=query,
        report=report,
        refusal=None,
        month=month,
        chart=_chart(report, month),
        paged=parsed(request.query, PageQuery).within(len(report.rows)),
    )


async def _report(request: web.Request) -> UsageReport:
    services, query = request.app[SERVICES], parsed(request.query, UsageQuery)
    try:
        month, price = parse_month(query.month, services.clock.now()), parse_price(query.price)
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"{error}.") from None
    return await asyncio.to_thread(usage_report, services.database.path, month, query.by, price)


def _chart(report: UsageReport, month: date) -> plots.Plot:
    days = [month + timedelta(n) for n in range(len(report.minutes_by_day))]
    series = plots.Series("Minutes", report.minutes_by_day, "accent", "columns")
    ticks = [(day.day - 0.5, f"{day:%b} {day.day}") for day in days[:28:7]]
    names = [f"{day:%a %b} {day.day}" for day in days]
    return plots.by_category("Minutes by day", [series], names, ticks)
