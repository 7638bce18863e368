"""Answers the search box, which takes an address or an id from GitHub, or any name."""

from aiohttp import web

from app.model.job import FAILURES
from app.status.outcomes import outcome_of
from app.status.references import reference_in
from app.web.auth.access import CALLER
from app.web.render import page, redirect, url_for
from app.web.services import SERVICES
from app.web.views.lookup import look_up
from app.web.views.search import Findable, search

routes = web.RouteTableDef()


@routes.get("/why")
async def why(request: web.Request) -> web.Response:
    text = request.query.get("q", "")
    found = await look_up(request.app[SERVICES], text)
    if len(found.jobs) == 1 and not found.runs:
        return redirect(request, f"/jobs/{found.jobs[0].id}")
    return page(
        request, "run.html", searched=text, outcome_of=outcome_of, failures=FAILURES, **vars(found)
    )


@routes.get("/search")
async def results(request: web.Request) -> web.StreamResponse:
    text, failure = request.query.get("q", "").strip(), None
    if reference_in(text):
        try:
            return await why(request)
        except web.HTTPError as error:  # A number may still be a name, or part of one.
            failure = error
    groups = await search(request.app[SERVICES], text, request[CALLER].may_change) if text else {}

    def link(found: Findable) -> str:
        address = url_for(request, found.path, **found.query)
        return f"{address}#{found.anchor}" if found.anchor else address

    exact = [found for group in groups.values() for found in group.exact]
    if len(exact) == 1:
        return web.Response(status=303, headers={"Location": link(exact[0])})
    return page(
        request,
        "search.html",
        status=failure.status if failure is not None and not groups else 200,
        searched=text,
        groups=groups,
        link=link,
        refusal=None if failure is None else failure.text,
    )
