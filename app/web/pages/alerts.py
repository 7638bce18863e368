"""The Alerts page shows who is told of problems and how to add a receiver, and sends a test."""

from aiohttp import web

from app.status.alerts.alerter import HEARTBEAT
from app.status.alerts.services import ALERT_SERVICES
from app.web.render import page, redirect
from app.web.services import SERVICES
from app.web.views import doctor

routes = web.RouteTableDef()


@routes.get("/alerts")
async def alerts(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    settings, alerter = services.settings, services.monitor.alerts
    return page(
        request,
        "alerts.html",
        receivers=alerter.states(),
        after=settings.current.alerts.after,
        wait_over=settings.current.alerts.wait_over,
        has_heartbeat=settings.current.alerts.heartbeat_url is not None,
        heartbeat_error=alerter.errors.get(HEARTBEAT),
        config_path=settings.path,
        config_problems=settings.problems,
        urls_file=settings.current.alerts.urls_file,
        from_environment=settings.row("alerts.urls").source == "environment",
        public_url=settings.current.public_url,
        examples=ALERT_SERVICES,
    )


@routes.post("/alerts/test")
async def test_alerts(request: web.Request) -> web.Response:
    trials = await doctor.test_alerts(request.app[SERVICES])
    message = " ".join(trial.outcome for trial in trials)
    return redirect(request, "/alerts", message, ok=all(trial.sent for trial in trials))
