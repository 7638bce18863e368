"""Tracks how long a pool's launches pause after they fail on a host or for a target.

Every pause ends by itself, but the failure is remembered until a launch works in that place.
"""

from collections import Counter
from collections.abc import Mapping

from app.model.directory import RepoDirectory, Target
from app.model.runner import Runner, State, Step, StepFailure, pause_after
from app.model.spec import Lifecycle
from app.planner.snapshot import Backoff
from app.planner.spec import has_place
from app.settings import Settings
from app.store.supply import BackoffRow, LaunchPlace


class Backoffs:
    def __init__(self) -> None:
        self.current: dict[LaunchPlace, Backoff] = {}
        # The keys are (pool, host, outcome).
        self.launches: Counter[tuple[str, str, str]] = Counter()
        # This counts the runners in a row that exited without a job, by pool and host.
        self.early_exits: Counter[tuple[str, str]] = Counter()

    def follow(self, before: Runner, runner: Runner, now: float) -> None:
        pool = runner.pool or ""
        if before.state is State.REGISTERING and runner.state is State.STARTING:
            self.launches[pool, runner.host, "started"] += 1
            self._registered(pool, runner.target)
        for step, place in ((Step.REGISTER, runner.target), (Step.START, runner.host)):
            failure, earlier = runner.failures.get(step), before.failures.get(step)
            if failure and failure.count > (earlier.count if earlier else 0):
                self.launches[pool, runner.host, "failed"] += 1
                self._failed((pool, place), runner, failure, now)
        # A runner that was launched before those that failed says nothing about new launches.
        backoff = self.current.get((pool, runner.host))
        recent = backoff and (runner.created_at >= backoff.since or Step.START in before.failures)
        if recent and runner.has_worked(now):
            del self.current[pool, runner.host]
        if runner.last_job_at != before.last_job_at:
            del self.early_exits[pool, runner.host]
        elif runner.state is State.GONE and before.is_unproven(now):
            self.early_exits[pool, runner.host] = runner.earlier_exits + 1

    def restore(self, stored: Mapping[LaunchPlace, BackoffRow]) -> None:
        """Load the stored failures without their pauses, since a restart often follows a repair."""
        self.current = {key: Backoff(*row)._replace(until=0.0) for key, row in stored.items()}

    def places_of(self, pool: str) -> list[str | Target]:
        """Return the hosts and targets where a pool's launches fail, oldest failure first."""
        keys = sorted(self.current, key=lambda key: self.current[key].failed_at)
        return [place for name, place in keys if name == pool]

    def forget_unused(self, settings: Settings, directory: RepoDirectory) -> None:
        current = self.current.items()
        self.current = {key: each for key, each in current if has_place(*key, settings, directory)}

    def shift(self, seconds: float) -> None:
        self.current = {key: backoff.shifted(seconds) for key, backoff in self.current.items()}

    def _failed(self, key: LaunchPlace, runner: Runner, failure: StepFailure, now: float) -> None:
        count, since = 1, runner.created_at if runner.kind is Lifecycle.EPHEMERAL else now
        if earlier := self.current.get(key):
            if isinstance(key[1], Target) and now < earlier.until:
                return  # Registrations that were tried at the same time count as one failure.
            count, since = earlier.failures + 1, earlier.since
        until = now + pause_after(count)
        self.current[key] = Backoff(count, now, until, failure.reason, failure.output, since)

    def _registered(self, pool: str, target: Target) -> None:
        """Clear a target's back-off, and let the pool's other failing targets try again at once.

        What was wrong for one repo was often wrong for all of them.
        """
        if self.current.pop((pool, target), None):
            for other in (place for place in self.places_of(pool) if isinstance(place, Target)):
                self.current[pool, other] = self.current[pool, other]._replace(until=0.0)
