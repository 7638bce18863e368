"""The GitHub page shows the App's access, and the health of the webhook and of polling."""

from aiohttp import web

from app.web.inputs import parsed
from app.web.paging import PageQuery
from app.web.render import page
from app.web.services import SERVICES
from app.web.views.feeds import github_view

routes = web.RouteTableDef()


@routes.get("/github")
async def github(request: web.Request) -> web.Response:
    view = github_view(request.app[SERVICES])
    paged = parsed(request.query, PageQuery).within(len(view.repos))
    return page(request, "github.html", github=view, paged=paged)
