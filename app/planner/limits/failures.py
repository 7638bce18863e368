"""Decides whether a pool must wait because its launches have failed."""

from app.model.directory import Target
from app.model.reason import because
from app.model.runner import Step
from app.planner.limits.usage import FleetUsage
from app.planner.result import Cause, Wait
from app.planner.snapshot import Backoff, Snapshot
from app.planner.timers import Timers


class LaunchFailures:
    def __init__(self, snapshot: Snapshot, timers: Timers) -> None:
        self._backoffs = snapshot.backoffs
        self._timers = timers
        # These pools and targets have a failed registration that could not be cleaned up. Each
        # further launch would add one more clean-up request to retry.
        self._awaiting_clean_up = {
            (runner.pool, runner.target)
            for runner in (snapshot.runners if self._backoffs else ())
            if {Step.REGISTER, Step.DEREGISTER} <= runner.failures.keys()
            and (backoff := self._backoffs.get((runner.pool or "", runner.target)))
            and runner.created_at >= backoff.since
        }

    def on_host(self, pool: str, host: str, usage: FleetUsage) -> Wait | None:
        if not (backoff := self._in_force(pool, host, usage)):
            return None
        failures, error = backoff.failures, backoff.error
        reason = because("starts-failing", host=host, failures=failures, error=error)
        return Wait(Cause.LAUNCH_FAILING, reason, pool)

    def on_github(self, pool: str, target: Target, usage: FleetUsage) -> Wait | None:
        if not (backoff := self._in_force(pool, target, usage)):
            return None
        reason = because("registration-failing", error=backoff.error)
        return Wait(Cause.LAUNCH_FAILING, reason, pool)

    def _in_force(self, pool: str, where: str | Target, usage: FleetUsage) -> Backoff | None:
        """Return the back-off that blocks a launch. After the pause, one launch is tried alone."""
        backoff = self._backoffs.get((pool, where))
        if backoff is None or not self._timers.passed(backoff.until):
            return backoff
        is_being_tried = any(
            runner.created_at >= backoff.failed_at
            and runner.pool == pool
            and where in (runner.host, runner.target)
            and runner.can_take_a_job
            for runner in usage.runners()
        )
        return backoff if is_being_tried or (pool, where) in self._awaiting_clean_up else None
