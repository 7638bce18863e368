"""Sums up the queue, the runners and the hosts in one status."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from app.model.directory import Certainty
from app.planner.result import Cause
from app.status.verdict import Verdict
from app.status.waits import RecentWaits, open_waits, summed_up
from app.store.errors import StoreError
from app.store.overview import held_seconds, recent_waits
from app.web.services import Services
from app.web.views import feeds, fleet
from app.web.views.problems import ProblemView, problem_views
from app.web.views.runners import existing_runners, is_held

DAY = 86400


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
    runners: Mapping[str, int]  # The key is a state, or `held` if the job hooks hold the job.
    causes: Mapping[Cause, int]
    longest_wait_s: float | None  # Of the jobs that wait for a runner now, one has waited so long.
    waits: RecentWaits | None
    hosts: Sequence[fleet.HostView]
    planned_at: float


async def fleet_status(services: Services) -> FleetStatus:
    await services.settled()
    longest_wait, waits = await _waits(services)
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
        runners=Counter(
            "held" if is_held(services, runner) else runner.state
            for runner in existing_runners(services)
        ),
        causes={cause: group.jobs for cause, group in queue.causes.items()},
        longest_wait_s=longest_wait,
        waits=waits,
        hosts=fleet.hosts(services),
        planned_at=services.scaler.snapshot.now,
    )


async def _waits(services: Services) -> tuple[float | None, RecentWaits | None]:
    """Return the longest wait that has not ended, and the figures of all recent waits."""
    database, jobs, now = services.database, services.demand.work.jobs, services.clock.now()
    finished, held_s = None, {}
    with suppress(StoreError):  # The status must still be served, to report the database's problem.
        held_s = await held_seconds(database, [id for id, job in jobs.items() if job.started_at])
        finished = await recent_waits(database, now - DAY)
    now_on_github = now + services.scaler.snapshot.clock_skew
    waiting, started = open_waits(
        jobs.values(), services.monitor.job_states(), held_s, now_on_github
    )
    recent = None if finished is None else summed_up([*waiting, *started, *finished])
    return max(waiting, default=None), recent
