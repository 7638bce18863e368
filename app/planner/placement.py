"""Handing out the room that there is: fairly between targets, and to waiting work first."""

import heapq
from collections import defaultdict, deque

from app.model.directory import Target
from app.model.reason import Reason, because
from app.planner.limits.growth import Growth
from app.planner.minimums import Minimums
from app.planner.result import Cause, Deficit, Launch, Wait
from app.planner.routing.job_groups import JobGroup
from app.planner.routing.matching import Catalog, PoolCandidate


class Placer:
    def __init__(self, growth: Growth, autoscale: str) -> None:
        self.launches: list[Launch] = []
        self._growth = growth
        self._limits = growth.limits
        self._pacer = growth.pacer
        self._autoscale = autoscale

    def share_out(self, groups: list[JobGroup]) -> None:
        """The target with the fewest runners goes first, then the one served least recently."""
        queues: dict[Target, deque[JobGroup]] = defaultdict(deque)
        for group in groups:
            if group.need and group.candidates:
                queues[group.candidates[0].target(group.repo)].append(group)
        turns = [self._turn(target, queue) for target, queue in queues.items()]
        heapq.heapify(turns)
        while turns:
            target = heapq.heappop(turns)[-1]
            if self._serve_oldest(queues[target]) and queues[target]:
                heapq.heappush(turns, self._turn(target, queues[target]))

    def _turn(self, target: Target, queue: deque[JobGroup]) -> tuple[int, float, float, Target]:
        runners = len(self._limits.runners_of(target))
        return runners, self._pacer.served_at(target), queue[0].next_job.queued_at, target

    def _serve_oldest(self, queue: deque[JobGroup]) -> bool:
        """Launch for the first group that can have a runner, and drop those before it."""
        while queue:
            group = queue.popleft()
            if self._serve(group):
                if group.need:
                    queue.append(group)  # an organization's repos take turns
                return True
        return False

    def _serve(self, group: JobGroup) -> bool:
        blocked = None
        for candidate in group.candidates:
            host = self._growth.host_for(group, candidate)
            if isinstance(host, str):
                jobs, repo = len(group.jobs), group.repo.name
                reason = because("jobs-queued", jobs=jobs, repo=repo, labels=group.labels)
                self._launch(candidate, host, candidate.target(group.repo), reason)
                group.answer(self._launching(candidate.name, host))
                return True
            blocked = blocked or host
        group.blocked = blocked
        return False

    def _launch(self, candidate: PoolCandidate, host: str, target: Target, reason: Reason) -> None:
        self.launches.append(
            Launch(candidate.name, host, target, candidate.labels_on[host], reason)
        )
        self._limits.reserve(candidate, host, target)
        self._pacer.note_launch(candidate, target)

    def _launching(self, pool: str, host: str) -> Wait:
        if self._autoscale == "live":
            return Wait(Cause.STARTING, because("launching", host=host), pool)
        return Wait(Cause.NOT_LIVE, because("not-live", host=host, autoscale=self._autoscale), pool)

    def keep_warm(self, minimums: Minimums, catalog: Catalog) -> list[Deficit]:
        """Bring each minimum's runners up with the slots that are left, one each in turn."""
        short, deficits = deque(minimums.items()), []
        while short:
            (pool, target), minimum = entry = short.popleft()
            candidate = catalog.candidates[pool]
            missing = minimum.runners - self._limits.have(candidate, target)
            if missing <= 0:
                continue
            host = (
                self._limits.target_blocker(candidate, target)
                or self._pacer.sweep_delay(candidate, candidate.pool.cooldown)
                or self._limits.host_for(candidate)
            )
            if isinstance(host, str):
                self._launch(candidate, host, target, minimum.reason)
                short.append(entry)
            else:
                deficits.append(Deficit(pool, (target,), missing, host))
        return deficits
