"""Tells the poller where to look when one of our runners takes a job or finishes one."""

from collections.abc import Collection, Iterator

from app.clock import Clock
from app.demand import Demand
from app.model.runner import Runner, State
from app.settings.live import LiveSettings

# A webhook gets this long to name a runner's job before the poller is asked.
WEBHOOK_PATIENCE = 1.0


class RunnerHints:
    def __init__(self, demand: Demand, settings: LiveSettings, clock: Clock) -> None:
        self._demand = demand
        self._settings = settings
        self._clock = clock
        self._asked: set[tuple[str, float | None]] = set()
        self._working: dict[tuple[str, float | None], Runner] = {}

    def follow(self, runners: Collection[Runner]) -> None:
        """Ask the poller once about each job that a runner has taken or finished.

        The job's id may be unknown, so a job is identified by its runner and by when it was taken.
        """
        requests, jobs = self._demand.requests, {(r.key, r.last_job_at): r for r in runners}
        patience = WEBHOOK_PATIENCE if self._settings.credentials.webhook_secret else 0
        late = self._clock.now() - patience
        unknown = {key for key, r in jobs.items() if r.job_is_unknown and (key[1] or 0) <= late}
        for repo_id in {id for key in unknown - self._asked for id in self._repos_of(jobs[key])}:
            requests.poll(repo_id)
        working = {key: runner for key, runner in jobs.items() if runner.state is State.BUSY}
        for runner in (self._working[key] for key in self._working.keys() - working.keys()):
            if job := self._demand.work.jobs.get(runner.job_id or 0):
                requests.job_finished(job.repo_id, job.run_id)
            for repo_id in () if runner.job_id else self._repos_of(runner):
                requests.job_finished(repo_id)
        self._asked, self._working = unknown, working

    def _repos_of(self, runner: Runner) -> Iterator[int]:
        for repo in self._demand.repos.directory.repos_of(runner.target):
            if runner.target.scope == "repo" or repo.id in self._demand.work.by_repo:
                yield repo.id
