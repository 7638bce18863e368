"""The Doctor page lists every problem and check, and has buttons to try a launch and a guest."""

from collections.abc import Sequence
from dataclasses import replace

from aiohttp import web

from app.model.problem import CheckResult, faults
from app.status.doctor.hosts import with_guests
from app.status.doctor.report import row_of, summary
from app.web.inputs import form_of, parsed
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views import doctor

routes = web.RouteTableDef()


@routes.get("/doctor")
async def examine(request: web.Request) -> web.Response:
    return await _report(request)


@routes.post("/doctor")
async def examine_with_guests(request: web.Request) -> web.Response:
    return await _report(request, await doctor.boot_guests(request.app[SERVICES]))


async def _report(request: web.Request, tried: Sequence[CheckResult] = ()) -> web.Response:
    services = request.app[SERVICES]
    problems, findings = await doctor.examine(services)
    # A problem's card does not show its subject, so the detail names the host.
    failed = (
        replace(each, since=services.clock.now(), detail=f"This was tried on {each.subject}.")
        for each in faults(tried)
    )
    problems = [*failed, *problems]
    findings = [*map(row_of, tried), *findings]
    return page(
        request,
        "doctor.html",
        problems=problems,
        findings=findings,
        summary=summary(findings),
        has_guests=bool(with_guests(services.settings.current)),
        has_alerts=bool(services.settings.current.alerts.urls),
    )


@routes.post("/doctor/launch")
async def try_launch(request: web.Request) -> web.Response:
    pool = parsed(await form_of(request), doctor.TrialLaunch).pool
    row = await doctor.try_launch(request.app[SERVICES], pool)
    return redirect(request, "/", row["detail"], ok=row["level"] == "ok")
