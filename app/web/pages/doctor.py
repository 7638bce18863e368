"""The Doctor page lists every problem and check, and has a button to test a launch."""

from aiohttp import web

from app.status.doctor.report import summary
from app.web.inputs import form_of, parsed
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views import doctor

routes = web.RouteTableDef()


@routes.get("/doctor")
async def examine(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    problems, findings = await doctor.examine(services)
    return page(
        request,
        "doctor.html",
        problems=problems,
        findings=findings,
        summary=summary(findings),
        has_alerts=bool(services.settings.current.alerts.urls),
    )


@routes.post("/doctor/launch")
async def try_launch(request: web.Request) -> web.Response:
    pool = parsed(await form_of(request), doctor.TrialLaunch).pool
    row = await doctor.try_launch(request.app[SERVICES], pool)
    return redirect(request, "/", row["detail"], ok=row["level"] == "ok")
