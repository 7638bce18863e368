"""Learning which job a runner took. Until then that job may still read as queued."""

from app.model.runner import Runner
from app.scaler.parts import Parts

WEBHOOK_PATIENCE = 1.0  # before asking the poller
UNLEARNED_LIMIT = 60.0  # after which a finished runner no longer stands for a queued job


def stands_for_a_job(gone: Runner, now: float) -> bool:
    return gone.job_is_unknown and abs(now - gone.state_since) <= UNLEARNED_LIMIT


class Pairing:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._asked: set[tuple[str, float | None]] = set()  # runners, and when they took a job

    def ask(self) -> None:
        """Have the poller look, once for each job that no webhook has told of."""
        parts = self._parts
        patience = WEBHOOK_PATIENCE if parts.settings.credentials.webhook_secret else 0
        overdue = {
            (runner.key, runner.last_job_at): runner
            for runner in parts.fleet.runners.values()
            if runner.job_is_unknown and parts.clock.now() >= (runner.last_job_at or 0) + patience
        }
        for target in {overdue[key].target for key in overdue.keys() - self._asked}:
            for repo in parts.demand.repos.directory.repos_of(target):
                if target.scope == "repo" or repo.id in parts.demand.work.by_repo:
                    parts.demand.requests.poll(repo.id)
        self._asked = set(overdue)
