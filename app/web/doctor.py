"""The doctor's checks as the running daemon sees them, with its own user, network and settings."""

from aiohttp import web
from pydantic import BaseModel

from app.scaler.controls import Refused
from app.status import doctor
from app.status.doctor import Finding
from app.status.wording import describe, explain
from app.web.inputs import json_of
from app.web.render import json_reply, page
from app.web.services import SERVICES, Services

routes = web.RouteTableDef()


class _Launch(BaseModel):
    pool: str


@routes.get("/doctor")
async def doctor_page(request: web.Request) -> web.Response:
    findings = await _examine(request.app[SERVICES])
    return page(request, "doctor.html", findings=findings, summary=doctor.summary(findings))


@routes.get("/api/v1/doctor")
async def doctor_api(request: web.Request) -> web.Response:
    return json_reply({"findings": await _examine(request.app[SERVICES])})


@routes.post("/api/v1/doctor/launch")
async def try_launch(request: web.Request) -> web.Response:
    pool = (await json_of(request, _Launch)).pool
    try:
        worked = await request.app[SERVICES].scaler.controls.try_launch(pool)
        finding = Finding("launch", "ok", describe(worked))
    except Refused as refusal:
        fix = "`stablehand hosts` shows each host's state, and a failed runner's last output."
        finding = Finding("launch", "problem", explain(refusal.reason), fix)
    return json_reply({"findings": [finding]})


async def _examine(services: Services) -> list[Finding]:
    live = doctor.Live(services.scaler.snapshot.hosts, services.demand.feeds.health.projections)
    findings = await doctor.examine(services.settings.current, services.github, live)
    return [*_daemon(services), *findings]


def _daemon(services: Services) -> list[Finding]:
    stalled = [
        Finding("daemon", "problem", f"The {loop} makes no progress.", "See the log, and restart.")
        for loop in services.stalled()
    ]
    unapplied = [
        Finding("settings", "warning", problem, f"Look at {services.settings.path}.")
        for problem in services.settings.problems
    ]
    return [*(stalled or [Finding("daemon", "ok", "It is running.")]), *unapplied]
