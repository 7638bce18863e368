"""The whole fleet at a glance."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from app.model.directory import Certainty
from app.model.labels import github_hosted
from app.model.runner import State
from app.planner.result import Cause
from app.status.wording import describe
from app.store.overview import recent_waits
from app.web.services import Services
from app.web.verdict import Situation, Verdict, verdict
from app.web.views import feeds, fleet
from app.web.views.jobs import Jobs

DAY = 86400


@dataclass(frozen=True)
class RecentWaits:
    """Of the self-hosted jobs that are running, or that finished in the last 24 hours."""

    jobs: int
    p50_s: float
    p90_s: float
    p99_s: float


@dataclass(frozen=True)
class FleetStatus:
    verdict: Verdict
    autoscale: str
    queued: int
    complete: bool
    certainty: Certainty
    running: int
    runners: Mapping[State, int]
    causes: Mapping[Cause, int]
    waits: RecentWaits | None
    hosts: Sequence[fleet.HostView]
    problems: Sequence[str]
    planned_at: float


async def fleet_status(services: Services, jobs: Jobs) -> FleetStatus:
    waiting = await jobs.waiting()
    settings = services.settings.current
    runners = Counter(runner.state for runner in fleet.present_runners(services))
    situation = Situation(
        now=services.clock.now(),
        autoscale=settings.autoscale,
        has_app=services.github.configured,
        has_pools=bool(settings.pools),
        has_runners=bool(runners),
        certainty=feeds.certainty(services),
        running=runners[State.BUSY],
        waiting=waiting,
        hosts=fleet.hosts(services),
        failing=fleet.failing_launches(services),
        stalled=services.stalled(),
        problems=problems(services),
        github=feeds.findings(services),
    )
    return FleetStatus(
        verdict=verdict(situation),
        autoscale=settings.autoscale,
        queued=services.scaler.plan.queued,
        complete=services.demand.repos.complete,
        certainty=situation.certainty,
        running=situation.running,
        runners=dict(runners),
        causes={cause: group.jobs for cause, group in situation.waiting.items()},
        hosts=situation.hosts,
        problems=situation.problems,
        planned_at=services.scaler.snapshot.now,
        waits=await _waits(services),
    )


def problems(services: Services) -> list[str]:
    return [*services.settings.problems, *map(describe, services.scaler.problems)]


async def _waits(services: Services) -> RecentWaits | None:
    running = [
        job.started_at - job.queued_at
        for job in services.demand.work.jobs.values()
        if job.started_at and not github_hosted(job.labels)
    ]
    finished = await recent_waits(services.database, services.clock.now() - DAY)
    waits = sorted(max(0, wait) for wait in running + finished)
    if not waits:
        return None
    return RecentWaits(
        len(waits), *(waits[math.ceil(p * len(waits) / 100) - 1] for p in (50, 90, 99))
    )
