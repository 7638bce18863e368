"""Tells which runner a request is from, and counts what each runner's job has taken."""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass, field

from app.model.downloads import Downloaded
from app.model.instance import Instance

MOST_CONNECTIONS = 48  # actions/cache opens 10. A job's further requests go to their origins.
MOST_REQUESTS = 100_000
MOST_SERVED = 200 * 10**9


@dataclass(slots=True)
class JobAccount:
    """The figures of one runner's latest job."""

    job: int = 0  # This is `Instance.jobs`.
    is_whole: bool = True  # It is False if the job began before the daemon did.
    requests: int = 0
    reserved: int = 0  # The files that this job began to fetch have this many bytes in all.
    served: int = 0
    cached: int = 0
    fetched: int = 0
    declined: int = 0  # The cache had no room for these bytes, so the job fetched them itself.
    refusal: str = ""  # This says why the cache last declined a request of the job.
    trial_url: str | None = None  # Only the doctor's trial may fetch this, and nothing else.
    connections: set[object] = field(default_factory=set)

    @property
    def is_spent(self) -> bool:
        is_greedy = self.requests > MOST_REQUESTS or self.served > MOST_SERVED
        return is_greedy or len(self.connections) > MOST_CONNECTIONS

    @property
    def downloaded(self) -> Downloaded:
        return Downloaded(self.cached, self.fetched + self.declined)

    def note_served(self, count: int) -> None:
        """A fetch runs ahead of its job, so the difference can dip, and its highest is kept."""
        self.served += count
        self.cached = max(self.cached, self.served - self.fetched)


class JobAccounts:
    """The daemon's thread opens and closes accounts, and the cache's thread only adds to them."""

    def __init__(self) -> None:
        self.secret = b""
        self._open: dict[str, JobAccount] = {}
        self._expected: set[str] = set()  # These runners have a token, and are not listed yet.
        self._closed = Downloaded()

    @property
    def total(self) -> Downloaded:
        of_jobs = (account for account in self._open.values() if not account.trial_url)
        return sum((account.downloaded for account in of_jobs), self._closed)

    def token_for(self, runner: str) -> str:
        """Admit a runner. Its token stays valid when the daemon restarts."""
        self._open.setdefault(runner, JobAccount())
        self._expected.add(runner)
        return self._token(runner)

    def of_token(self, token: str) -> JobAccount | None:
        runner = token.rpartition(":")[0]
        is_ours = token.isascii() and hmac.compare_digest(token, self._token(runner))
        return self._open.get(runner) if is_ours else None

    def of_runner(self, runner: str) -> JobAccount:
        return self._open[runner]

    def follow(self, instances: Iterable[Instance]) -> None:
        """Keep an account for each runner, and begin it anew at a persistent runner's next job."""
        listed = {instance.name: instance for instance in instances}
        self._expected -= listed.keys()
        for name in self._open.keys() - listed.keys() - self._expected:
            self.close(name)
        for name, instance in listed.items():
            if 0 < self._open.get(name, JobAccount()).job != instance.jobs:
                self.close(name)
                self._open[name] = JobAccount()
            self._open.setdefault(
                name, JobAccount(is_whole=not instance.took_job)
            ).job = instance.jobs

    def close(self, runner: str) -> None:
        self._expected.discard(runner)
        if (account := self._open.pop(runner, None)) and not account.trial_url:
            self._closed += account.downloaded

    def _token(self, runner: str) -> str:
        return f"{runner}:{hmac.new(self.secret, runner.encode(), 'sha256').hexdigest()}"
