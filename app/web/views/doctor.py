"""Runs the doctor's checks and trials inside the daemon, with its own user and network."""

from aiohttp import web
from pydantic import BaseModel

from app.model.problem import CheckResult, Passed, Problem, error
from app.scaler.controls import Refused
from app.status.alerts.alerter import Trial
from app.status.doctor import hosts
from app.status.doctor.report import ReportRow, row_of
from app.status.wording import describe, explain
from app.web.services import Services


class TrialLaunch(BaseModel):
    pool: str


async def examine(services: Services) -> tuple[list[Problem], list[ReportRow]]:
    """Return the problems, and the doctor's whole report, which includes them."""
    await services.monitor.doctor.check_now()
    await services.settled()
    problems = services.monitor.assess().problems
    return problems, [row_of(each) for each in services.monitor.doctor.report(problems)]


async def boot_guests(services: Services) -> list[CheckResult]:
    states = services.scaler.snapshot.hosts
    return await hosts.boot_guests(services.settings.current, states, services.hosts)


async def try_launch(services: Services, pool: str) -> ReportRow:
    try:
        return row_of(Passed("launch", describe(await services.controls.try_launch(pool))))
    except Refused as refusal:
        fix = "`stablehand hosts` shows each host's state, and a failed runner's last output."
        return row_of(error("launch", "failed", explain(refusal.reason), fix))


async def test_alerts(services: Services) -> list[Trial]:
    if not services.settings.current.alerts.urls:
        raise web.HTTPConflict(
            text=f"No receiver is set: add alerts.urls to {services.settings.path}."
        )
    return await services.monitor.alerts.send_trial()
