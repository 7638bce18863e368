"""Whether a pool must wait after its launches have failed."""

from app.model.directory import Target
from app.model.reason import because
from app.model.runner import Runner, Step
from app.planner.result import Cause, Wait
from app.planner.snapshot import Backoff, Snapshot
from app.planner.timers import Timers


class LaunchFailures:
    def __init__(self, snapshot: Snapshot, timers: Timers) -> None:
        self._backoffs = snapshot.backoffs
        self._timers = timers
        self._jobless: list[Runner] = []
        # Launching more of these would pile up a request each, for when GitHub is back.
        self._awaiting_clean_up = {
            (runner.pool, runner.target)
            for runner in (snapshot.runners if self._backoffs else ())
            if {Step.REGISTER, Step.DEREGISTER} <= runner.failures.keys()
            and (backoff := self._backoffs.get((runner.pool or "", runner.target)))
            and runner.created_at >= backoff.since
        }

    def track(self, runner: Runner) -> None:
        if self._backoffs and runner.can_take_a_job:
            self._jobless.append(runner)

    def on_host(self, pool: str, host: str) -> Wait | None:
        if not (backoff := self._in_force(pool, host)):
            return None
        failures, error = backoff.failures, backoff.error
        reason = because("starts-failing", host=host, failures=failures, error=error)
        return Wait(Cause.LAUNCH_FAILING, reason, pool)

    def on_github(self, pool: str, target: Target) -> Wait | None:
        if not (backoff := self._in_force(pool, target)):
            return None
        reason = because("registration-failing", error=backoff.error)
        return Wait(Cause.LAUNCH_FAILING, reason, pool)

    def _in_force(self, pool: str, place: str | Target) -> Backoff | None:
        """When the pause is over, one launch tries the way before the others follow."""
        backoff = self._backoffs.get((pool, place))
        if backoff is None or not self._timers.passed(backoff.until):
            return backoff
        if (pool, place) in self._awaiting_clean_up:
            return backoff
        trials = (r for r in self._jobless if r.pool == pool and place in (r.host, r.target))
        return backoff if any(trial.created_at >= backoff.failed_at for trial in trials) else None
