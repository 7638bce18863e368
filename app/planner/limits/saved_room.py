"""Room that is kept for a large job that has waited too long behind smaller ones."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Self

from app.model.runner import Runner, State
from app.planner.ledger import Ledger, Limit, Request
from app.planner.limits.usage import FleetUsage


@dataclass(frozen=True, slots=True)
class SavedRoom:
    hosts: frozenset[str] = frozenset()  # Each host saves room for one job at a time.
    # This is when the job that each limit is saved for should start.
    until: Mapping[Limit, float] = field(default_factory=dict)

    def plus(self, host: str, limits: Iterable[Limit], ready_at: float) -> Self:
        until = {limit: min(ready_at, self.until.get(limit, math.inf)) for limit in limits}
        return type(self)(self.hosts | {host}, {**self.until, **until})

    def deadline_for(self, request: Request) -> float | None:
        """Return the time by which a job must be expected to end, if it is to use saved room."""
        return min(
            (at for limit, at in self.until.items() if limit in request.amounts), default=None
        )


class RunningJobs:
    """Tells when the jobs that run in a snapshot will give their room back."""

    def __init__(self, usage: FleetUsage) -> None:
        self._usage = usage

    def ready_at(self, request: Request) -> float:
        """Return when a request should fit. A job whose end is unknown could end at any moment."""
        at, ledger = self._usage.now, Ledger().plus(*(held for _, held in self._ends))
        for ends_at, held in self._ends:
            if not ledger.shortfalls(request):
                break
            at, ledger = max(at, ends_at), ledger.minus(held)
        return math.inf if ledger.shortfalls(request) else at

    def in_the_way(self, request: Request) -> list[Runner]:
        """Return the standing runners that will keep a request from fitting, if there are any.

        GitHub hands such a runner its next job at once, so its room never comes free while it has
        work queued.
        """
        lacking = (each.limit for each in self._standing_ledger.shortfalls(request))
        short = {limit for limit in lacking if not limit.resource.counts_jobs}
        return [runner for runner, held in self._standing if not short.isdisjoint(held.amounts)]

    @cached_property
    def _ends(self) -> list[tuple[float, Request]]:
        usage = self._usage
        ends = ((usage.sizer.ends_at(runner), runner) for runner in self._runners)
        return sorted(((at, usage.request_of(r)) for at, r in ends if at), key=itemgetter(0))

    @cached_property
    def _standing(self) -> list[tuple[Runner, Request]]:
        usage = self._usage
        busy = (
            r for r in self._runners if r.state is State.BUSY and r.is_standing and r.in_service
        )
        return [(r, usage.request_of(r)) for r in busy if usage.sizer.has_work_queued(r)]

    @cached_property
    def _standing_ledger(self) -> Ledger:
        return Ledger().plus(*(held for _, held in self._standing))

    @cached_property
    def _runners(self) -> list[Runner]:
        return [runner for runner in self._usage.runners() if runner.host in self._usage.machines]
