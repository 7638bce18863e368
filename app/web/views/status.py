"""Sums up the queue, the runners and the hosts in one status."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from app.model.directory import Certainty
from app.model.labels import github_hosted
from app.model.runner import State
from app.planner.result import Cause
from app.status.verdict import Verdict
from app.store.errors import StoreError
from app.store.overview import recent_waits
from app.web.services import Services
from app.web.views import feeds, fleet
from app.web.views.problems import ProblemView, problem_views
from app.web.views.runners import present_runners

DAY = 86400


@dataclass(frozen=True)
class RecentWaits:
    """These are the waits of self-hosted jobs that are running or finished in the last 24 hours."""

    jobs: int
    p50_s: float
    p90_s: float
    p99_s: float


@dataclass(frozen=True)
class FleetStatus:
    verdict: Verdict
    problems: Sequence[ProblemView]
    autoscale: str
    waiting: int
    queued: int  # This many waiting jobs match our pools or runners, and have no runner yet.
    complete: bool
    certainty: Certainty
    running: int
    lost: int
    runners: Mapping[State, int]
    causes: Mapping[Cause, int]
    waits: RecentWaits | None
    hosts: Sequence[fleet.HostView]
    planned_at: float


async def fleet_status(services: Services) -> FleetStatus:
    waits = await _waits(services)
    await services.settled()
    assessment = services.monitor.assess()
    queue = assessment.situation.queue
    return FleetStatus(
        verdict=assessment.verdict,
        problems=problem_views(assessment.problems),
        autoscale=services.settings.current.autoscale,
        waiting=queue.waiting,
        queued=services.scaler.plan.queued,
        complete=services.demand.repos.complete,
        certainty=feeds.certainty(services),
        running=queue.running,
        lost=queue.lost,
        runners=Counter(runner.state for runner in present_runners(services)),
        causes={cause: group.jobs for cause, group in queue.causes.items()},
        waits=waits,
        hosts=fleet.hosts(services),
        planned_at=services.scaler.snapshot.now,
    )


async def _waits(services: Services) -> RecentWaits | None:
    states = services.monitor.job_states()
    running = [
        job.started_at - job.queued_at
        for job in services.demand.work.jobs.values()
        if job.started_at and not github_hosted(job.labels) and not states.wait_of(job)
    ]
    try:
        finished = await recent_waits(services.database, services.clock.now() - DAY)
    except StoreError:  # The status must still be served, since it reports the database's problem.
        return None
    waits = sorted(max(0, wait) for wait in running + finished)
    if not waits:
        return None
    return RecentWaits(
        len(waits), *(waits[math.ceil(p * len(waits) / 100) - 1] for p in (50, 90, 99))
    )
