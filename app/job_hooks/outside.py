"""Jobs that share this machine's limit, but cannot take the job hooks' slots."""

from collections.abc import Iterable

from app.model.runner import Runner, State
from app.settings import Settings


def outside_jobs(runners: Iterable[Runner], settings: Settings) -> int:
    hosts = {name for name, h in settings.hosts.items() if h.is_local and not h.runs_job_hooks}
    return sum(runner.host in hosts and runner.state is State.BUSY for runner in runners)
