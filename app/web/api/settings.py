"""These routes read and edit settings, and make links that sign a browser in."""

from aiohttp import web
from pydantic import BaseModel, Field, JsonValue

from app.web import actions
from app.web.auth.access import ACCESS
from app.web.auth.signin import LOCAL_PATH
from app.web.inputs import json_of
from app.web.render import json_reply
from app.web.services import SERVICES
from app.web.views.settings import setting_view

routes = web.RouteTableDef()


class NewValue(BaseModel):
    value: JsonValue


class NewLink(BaseModel):
    next: str = Field("/", pattern=LOCAL_PATH)


@routes.get("/api/v1/settings")
async def settings(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    views = [setting_view(row) for row in services.settings.rows()]
    return json_reply({"settings": views, "problems": services.settings.problems})


@routes.get("/api/v1/settings/{key}")
async def setting(request: web.Request) -> web.Response:
    return json_reply(setting_view(request.app[SERVICES].settings.row(request.match_info["key"])))


@routes.put("/api/v1/settings/{key}")
@routes.delete("/api/v1/settings/{key}")
async def change_setting(request: web.Request) -> web.Response:
    services, key = request.app[SERVICES], request.match_info["key"]
    if request.method == "PUT":
        value = (await json_of(request, NewValue)).value
        message = await actions.store_setting(services, key, value)
    else:
        message = await actions.reset_setting(services, key)
    row = next((vars(setting_view(r)) for r in services.settings.rows() if r.key == key), {})
    return json_reply({**row, "message": message})


@routes.post("/api/v1/sign-in-links")
async def new_sign_in_link(request: web.Request) -> web.Response:
    link = await json_of(request, NewLink)
    return json_reply({"path": request.app[ACCESS].sign_in_path(link.next)})
