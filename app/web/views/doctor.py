"""The doctor's checks and trials, made by the daemon with its own user, network and settings."""

from aiohttp import web
from pydantic import BaseModel

from app.scaler.controls import Refused
from app.status.alerts.alerter import Trial
from app.status.doctor.finding import Finding
from app.status.problem import Problem
from app.status.wording import describe, explain
from app.web.services import Services


class TrialLaunch(BaseModel):
    pool: str


async def examine(services: Services) -> tuple[list[Problem], list[Finding]]:
    """The findings include the problems."""
    await services.monitor.doctor.check_now()
    await services.settled()
    problems = services.monitor.assess().problems
    return problems, services.monitor.doctor.report(problems)


async def try_launch(services: Services, pool: str) -> Finding:
    try:
        return Finding("launch", "ok", describe(await services.controls.try_launch(pool)))
    except Refused as refusal:
        fix = "`stablehand hosts` shows each host's state, and a failed runner's last output."
        return Finding("launch", "problem", explain(refusal.reason), fix)


async def test_alerts(services: Services) -> list[Trial]:
    if not services.settings.current.alerts.urls:
        raise web.HTTPConflict(
            text=f"No receiver is set: add alerts.urls to {services.settings.path}."
        )
    return await services.monitor.alerts.send_trial()
