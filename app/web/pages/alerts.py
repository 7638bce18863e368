"""Sends a test to each address that receives alerts."""

from aiohttp import web

from app.web.render import redirect
from app.web.services import SERVICES
from app.web.views import doctor

routes = web.RouteTableDef()


@routes.post("/alerts/test")
async def test_alerts(request: web.Request) -> web.Response:
    trials = await doctor.test_alerts(request.app[SERVICES])
    message = " ".join(trial.outcome for trial in trials)
    return redirect(request, "/doctor", message, ok=all(trial.sent for trial in trials))
